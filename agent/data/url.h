#pragma once

#include <string>

namespace trainbench::data {

// The URL of a mirror that was given as a URL or an absolute path, with a slash at its end. Throws
// InputError, which never repeats the text: it may hold a password.
std::string MirrorUrl(const std::string& text);

// For messages, which end up in logs and in the database.
std::string WithoutCredentials(const std::string& url);

}  // namespace trainbench::data
