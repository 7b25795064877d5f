#include "agent/daemon/nccl.h"

#include "agent/daemon/network.h"
#include "agent/telemetry/kernel_files.h"
#include "common/base/text.h"
#include "common/protocol/interfaces.h"

namespace trainbench::agent {
namespace {

// Looks in the environment and then in NCCL's files, which a variable of ours would override.
std::optional<std::string> UsersSetting(const Context& context, const std::string& name) {
  if (auto value = Environment(name.c_str())) return value;
  const std::string own =
      Environment("NCCL_CONF_FILE").value_or(Environment("HOME").value_or("") + "/.nccl.conf");
  for (const std::filesystem::path& file :
       {std::filesystem::path(own), context.system.root / "etc/nccl.conf"}) {
    for (const std::string& line : Split(ReadFile(file).value_or(""), '\n')) {
      if (line.starts_with(name + "=")) return line.substr(name.size() + 1);
    }
  }
  return std::nullopt;
}

std::optional<std::string_view> After(std::string_view line, std::string_view words) {
  const size_t at = line.find(words);
  return at == std::string::npos ? std::nullopt : std::optional(line.substr(at + words.size()));
}

// Drops the adapter's number, so that "NET/IB/0(1)/GDRDMA" becomes "NET/IB/GDRDMA".
std::string WithoutNumbers(std::string_view route) {
  Words parts = Split(route, '/');
  std::erase_if(parts,
                [](const std::string& part) { return part.find_first_of("0123456789") == 0; });
  return ValidUtf8(Join(parts, "/"));
}

}  // namespace

Nccl::Nccl(const Context& context, const std::string& own_address, Command& command)
    : context_(context) {
  // Left to itself, NCCL takes an interface named ib* if there is one. Otherwise it takes any, even
  // a container's bridge that leads nowhere.
  const auto is_infiniband = [](const Interface& it) { return it.name.starts_with("ib"); };
  const bool is_chosen =
      !context.config.interface.empty() ||
      (!UsersSetting(context, "NCCL_SOCKET_IFNAME") &&
       (IsLoopback(own_address) || std::ranges::none_of(Interfaces(), is_infiniband)));
  const std::string interface = is_chosen ? InterfaceOfAddress(own_address) : "";
  if (!interface.empty()) command.environment["NCCL_SOCKET_IFNAME"] = "=" + interface;

  const std::string level = Lowercase(UsersSetting(context, "NCCL_DEBUG").value_or(""));
  own_log_ = level != "info" && level != "trace" && !UsersSetting(context, "NCCL_DEBUG_FILE");
  if (!own_log_) return;
  command.environment["NCCL_DEBUG"] = "INFO";
  command.environment["NCCL_DEBUG_SUBSYS"] = "INIT,BOOTSTRAP";
}

bool Nccl::Consume(std::string_view line) {
  const auto message = After(line, " NCCL INFO ");
  if (!message) return false;
  if (message->starts_with("Channel ") || message->starts_with("CollNet ")) {
    if (const auto route = After(*message, " via "))
      transports_.insert(WithoutNumbers(Trim(*route)));
  }
  if (message->starts_with("Connected NVLS")) transports_.insert("NVLS");
  if (const auto place = After(*message, "Using "); place && message->starts_with("Bootstrap")) {
    interface_ = ValidUtf8(place->substr(0, place->find(':')));
  }
  return own_log_;
}

void Nccl::Describe(v1::Started& started) const {
  auto& environment = *started.mutable_environment();
  environment["nccl_transport"] = transports_.empty() ? "unknown" : Join(transports_, ", ");
  if (!interface_.empty()) environment["nccl_interface"] = interface_;
  if (!own_log_) return;
  environment.erase("NCCL_DEBUG");
  environment.erase("NCCL_DEBUG_SUBSYS");
}

std::string Nccl::Warning() const {
  const auto is_socket = [](const std::string& it) { return it.starts_with("NET/Socket"); };
  if (std::ranges::none_of(transports_, is_socket) ||
      telemetry::ListFolder(context_.system.root / "sys/class/infiniband").empty()) {
    return "";
  }
  return Concat(
      "NCCL sends over TCP sockets, although ", context_.hello.node().host(),
      " has an RDMA adapter; unless that is meant, check NCCL_IB_DISABLE and that libibverbs "
      "loads");
}

std::string Nccl::TimeoutHint() const {
  if (interface_.empty()) return "";
  return Concat("; NCCL's own sockets use ", interface_, ", which NCCL_SOCKET_IFNAME can change");
}

}  // namespace trainbench::agent
