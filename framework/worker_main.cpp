#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <cstdlib>
#include <thread>

#include "framework/executor.h"
#include "framework/mailbox.h"
#include "framework/module.h"
#include "framework/platform.h"
#include "framework/worker_protocol.h"

namespace fpconform {
namespace {

namespace ipc = boost::interprocess;

void answer_until_closed(Mailbox& requests, std::FILE* replies, const fpconform_backend* embedded) {
  Module module;
  ipc::mapped_region memory;
  for (;;) {
    const std::optional<std::string> line = requests.take(std::chrono::hours(1));
    if (!line) continue;
    const Request request = parse_request(*line);
    Reply reply;
    switch (request.kind) {
      case Request::Kind::open: reply = module.open(request.module, embedded); break;
      case Request::Kind::map: {
        const ipc::shared_memory_object object(ipc::open_only, request.memory_name.c_str(), ipc::read_write);
        memory = ipc::mapped_region(object, ipc::read_write);
        break;
      }
      case Request::Kind::launch:
        reply = module.run(request.launch, static_cast<std::byte*>(memory.get_address()));
        break;
      case Request::Kind::close: return;
    }
    std::fputs(to_line(reply).c_str(), replies);
    std::fflush(replies);
  }
}

}  // namespace

void serve_worker(const fpconform_backend* embedded) {
  const Channel channel = take_standard_streams();
  Mailbox requests;
  // A thread of its own reads, so the parent's death ends the worker even while a kernel hangs.
  std::thread([&] {
    for (std::string line; read_line(channel.in, line);) requests.put(line);
    end_process_group();
  }).detach();
  answer_until_closed(requests, channel.out, embedded);
  std::fflush(stdout);
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace fpconform
