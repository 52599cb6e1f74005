#include "framework/platform/child_process.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <sstream>
#include <thread>

#include "framework/platform/windows/handle.h"

namespace fpconform::platform {
namespace {

// The child is in the job from its first instruction, and inherits these three handles and no others.
Handle spawn(const std::vector<std::string>& command, HANDLE job, std::array<HANDLE, 3> streams) {
  for (HANDLE stream : streams)
    checked("SetHandleInformation", SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT));
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 2, 0, &size);
  std::vector<std::byte> storage(size);
  STARTUPINFOEXW start{.StartupInfo = {.cb = sizeof start,
                                       .dwFlags = STARTF_USESTDHANDLES,
                                       .hStdInput = streams[0],
                                       .hStdOutput = streams[1],
                                       .hStdError = streams[2]},
                       .lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(storage.data())};
  checked("InitializeProcThreadAttributeList",
          InitializeProcThreadAttributeList(start.lpAttributeList, 2, 0, &size));
  const std::unique_ptr<_PROC_THREAD_ATTRIBUTE_LIST, decltype(&DeleteProcThreadAttributeList)> attributes(
      start.lpAttributeList, DeleteProcThreadAttributeList);
  const auto set = [&](DWORD_PTR attribute, void* value, size_t bytes) {
    checked("UpdateProcThreadAttribute",
            UpdateProcThreadAttribute(attributes.get(), 0, attribute, value, bytes, nullptr, nullptr));
  };
  constexpr DWORD_PTR kJobList = 0x2000D;  // PROC_THREAD_ATTRIBUTE_JOB_LIST, which MinGW lacks
  set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, static_cast<void*>(streams.data()), sizeof streams);
  set(kJobList, static_cast<void*>(&job), sizeof job);

  PROCESS_INFORMATION child{};
  const std::string failure = "cannot start " + command.front();
  const std::wstring program = widened(command.front());
  std::wstring line = command_line_of(command);
  checked(failure, CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, TRUE,
                                  EXTENDED_STARTUPINFO_PRESENT | CREATE_NEW_PROCESS_GROUP, nullptr, nullptr,
                                  &start.StartupInfo, &child));
  CloseHandle(child.hThread);
  return Handle(child.hProcess);
}

// Until every process has closed the other end.
template <class Take>
void read_all(const Handle& pipe, Take take) {
  std::array<char, 1 << 12> buffer{};
  for (DWORD count = 0; ReadFile(pipe.get(), buffer.data(), buffer.size(), &count, nullptr) != 0;)
    take(std::string_view(buffer.data(), count));
}

Ending ending_of(DWORD status) {
  constexpr std::array<std::pair<DWORD, const char*>, 8> kExceptions{
      {{0xC0000005, "access violation"},
       {0xC000001D, "illegal instruction"},
       {0xC0000094, "division by zero"},
       {0xC00000FD, "stack overflow"},
       {0xC0000135, "a DLL was not found"},
       {0xC0000374, "heap corruption"},
       {0xC0000409, "abort, or a stack overrun"},
       {0xE06D7363, "an uncaught C++ exception"}}};
  if (status == STATUS_CONTROL_C_EXIT) return {"was ended with its console", true};
  if (status < 0x80000000)
    return {"exited with status " + std::to_string(status) + (status == 3 ? ", as abort does" : "")};
  std::ostringstream text;
  text << "was killed by exception 0x" << std::hex << std::uppercase << status;
  for (const auto& [code, name] : kExceptions) {
    if (code == status) text << " (" << name << ")";
  }
  return {text.str()};
}

}  // namespace

// An anonymous pipe cannot be waited on with a time limit, so each has a thread that reads it.
struct ChildProcess::State {
  struct Pipe {
    Pipe() {
      constexpr DWORD kBytes = 1 << 16;
      HANDLE from = nullptr;
      HANDLE to = nullptr;
      checked("CreatePipe", CreatePipe(&from, &to, nullptr, kBytes));
      reading.reset(from);
      writing.reset(to);
    }

    Handle reading;
    Handle writing;
  };

  Handle job = make_job();
  Pipe requests;
  Pipe replies;
  Pipe messages;
  Handle process;
  std::optional<Ending> ending;

  std::mutex mutex;
  std::condition_variable arrived;
  std::string received;
  bool is_closed = false;
  std::array<std::jthread, 2> readers;

  void read_replies() {
    read_all(replies.reading, [&](std::string_view text) {
      const std::scoped_lock lock(mutex);
      received += text;
      arrived.notify_one();
    });
    const std::scoped_lock lock(mutex);
    is_closed = true;
    arrived.notify_one();
  }

  void pass_messages_on() const {
    read_all(messages.reading,
             [](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); });
  }

  bool ends_within(DWORD milliseconds) const {
    return WaitForSingleObject(process.get(), milliseconds) == WAIT_OBJECT_0;
  }
};

ChildProcess::ChildProcess(const std::vector<std::string>& command, const SharedMemory& /*memory*/)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.process =
      spawn(command, state.job.get(),
            {state.requests.reading.get(), state.replies.writing.get(), state.messages.writing.get()});
  for (Handle* childs_end : {&state.requests.reading, &state.replies.writing, &state.messages.writing})
    childs_end->reset();
  state.readers = {std::jthread(&State::read_replies, &state),
                   std::jthread(&State::pass_messages_on, &state)};
}

ChildProcess::~ChildProcess() { finish(); }

void ChildProcess::send(const std::string& line) {
  DWORD sent = 0;
  WriteFile(state_->requests.writing.get(), line.data(), static_cast<DWORD>(line.size()), &sent, nullptr);
}

std::optional<std::string> ChildProcess::receive(std::chrono::milliseconds longest_wait) {
  State& state = *state_;
  // A process that the child started may hold the channel open. Once that has ended too, all has been read.
  if (state.ends_within(0)) finish();
  std::unique_lock lock(state.mutex);
  state.arrived.wait_for(lock, longest_wait,
                         [&] { return state.is_closed || state.received.find('\n') != std::string::npos; });
  const size_t end = state.received.find('\n');
  if (end == std::string::npos) return state.is_closed ? std::optional<std::string>("") : std::nullopt;
  std::string line = state.received.substr(0, end);
  state.received.erase(0, end + 1);
  return line;
}

std::chrono::nanoseconds ChildProcess::processor_time() const {
  JOBOBJECT_BASIC_ACCOUNTING_INFORMATION times{};
  if (QueryInformationJobObject(state_->job.get(), JobObjectBasicAccountingInformation, &times, sizeof times,
                                nullptr) == 0)
    return {};
  return std::chrono::nanoseconds(100 * (times.TotalUserTime.QuadPart + times.TotalKernelTime.QuadPart));
}

Ending ChildProcess::finish() {
  constexpr DWORD kDyingTime = 2000;
  // A process stays until its calls into a driver have returned, and a hung GPU is reset well within this.
  constexpr DWORD kKillingTime = 30'000;
  State& state = *state_;
  if (state.ending) return *state.ending;
  std::unique_lock lock(state.mutex);
  const bool is_dying = state.is_closed;
  lock.unlock();
  DWORD status = 0;
  const bool died =
      state.ends_within(is_dying ? kDyingTime : 0) && GetExitCodeProcess(state.process.get(), &status) != 0;
  TerminateJobObject(state.job.get(), EXIT_FAILURE);
  if (!state.ends_within(kKillingTime)) {
    for (const State::Pipe* pipe : {&state.replies, &state.messages})
      CancelIoEx(pipe->reading.get(), nullptr);
  }
  state.readers = {};
  return state.ending.emplace(died ? ending_of(status) : Ending{"ended"});
}

}  // namespace fpconform::platform
