#pragma once

#include <string>

#include "coordinator/client/connection/client.h"

namespace trainbench::cli {

// Shows a campaign's progress on standard error: a line for each run that ends, and on a terminal
// a bar below them. Returns true when the campaign has ended, and false on Ctrl-C or once `stop`
// says so.
bool Follow(Client& client, const std::string& campaign_id,
            const std::function<bool(const v1::WatchResponse&)>& stop = {});

}  // namespace trainbench::cli
