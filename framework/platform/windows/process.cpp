#include "framework/platform/process.h"

#include <fcntl.h>
#include <io.h>
#include <cstdlib>
#include <cwchar>

#include "framework/platform/windows/handle.h"

namespace fpconform::platform {
namespace {

// A dialog would wait for ever on a machine that nobody watches.
void refuse_dialogs() {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
  _set_error_mode(_OUT_TO_STDERR);
  _set_abort_behavior(0, _WRITE_ABORT_MSG | _CALL_REPORTFAULT);
}

std::FILE* private_copy(DWORD stream, int flags, const char* mode) {
  HANDLE copy = nullptr;
  if (DuplicateHandle(GetCurrentProcess(), GetStdHandle(stream), GetCurrentProcess(), &copy, 0, FALSE,
                      DUPLICATE_SAME_ACCESS) == 0)
    exit_now(EXIT_FAILURE);
  return _fdopen(_open_osfhandle(reinterpret_cast<intptr_t>(copy), flags | _O_NOINHERIT), mode);
}

std::atomic<DWORD> attempting_thread = 0;

LONG WINAPI end_attempting_thread(EXCEPTION_POINTERS* /*exception*/) {
  if (GetCurrentThreadId() == attempting_thread) TerminateThread(GetCurrentThread(), FALSE);
  return EXCEPTION_CONTINUE_SEARCH;
}

}  // namespace

int64_t process_id() { return GetCurrentProcessId(); }

std::filesystem::path program_path() { return file_of_module(nullptr); }

std::map<std::string, std::string> variables_starting_with(std::string_view prefix) {
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> all(GetEnvironmentStringsW(),
                                                                         FreeEnvironmentStringsW);
  const std::wstring wanted = widened(std::string(prefix));
  std::map<std::string, std::string> found;
  for (const wchar_t* entry = all.get(); *entry != L'\0'; entry += std::wcslen(entry) + 1) {
    if (_wcsnicmp(entry, wanted.c_str(), wanted.size()) != 0) continue;
    const std::string text = narrowed(entry);
    found.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return found;
}

void set_on_interrupt(std::atomic<bool>& flag) {
  static std::atomic<bool>* interrupted = nullptr;
  interrupted = &flag;
  SetConsoleCtrlHandler(
      [](DWORD event) -> BOOL {
        const bool is_first = !interrupted->exchange(true);
        // When the console closes, the process ends as this returns. The reports get the seconds that Windows
        // allows.
        if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
        return is_first ? TRUE : FALSE;
      },
      TRUE);
}

void prepare_program() {
  refuse_dialogs();
  for (std::FILE* stream : {stdout, stderr}) {
    if (_fileno(stream) >= 0) _setmode(_fileno(stream), _O_BINARY);
  }
  std::setvbuf(stderr, nullptr, _IONBF, 0);
  // The code page is the console's, and would outlast us.
  static const UINT code_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8) != 0) std::atexit([] { SetConsoleOutputCP(code_page); });
}

void end_children_with_this_process() {
  checked("AssignProcessToJobObject", AssignProcessToJobObject(make_job().release(), GetCurrentProcess()));
}

bool succeeds_in_a_copy(const std::function<bool()>& attempt) {
  const auto run = [](void* function) -> DWORD {
    attempting_thread = GetCurrentThreadId();
    return (*static_cast<std::function<bool()>*>(function))() ? TRUE : FALSE;
  };
  std::function<bool()> copy = attempt;
  const LPTOP_LEVEL_EXCEPTION_FILTER usual = SetUnhandledExceptionFilter(end_attempting_thread);
  const Handle thread(checked("CreateThread", CreateThread(nullptr, 0, run, &copy, 0, nullptr)));
  WaitForSingleObject(thread.get(), INFINITE);
  attempting_thread = 0;
  SetUnhandledExceptionFilter(usual);
  DWORD answer = FALSE;
  return GetExitCodeThread(thread.get(), &answer) != 0 && answer == TRUE;
}

Channel take_standard_streams() {
  refuse_dialogs();
  // Nor may a debugger that is registered for crashes start.
  SetUnhandledExceptionFilter([](EXCEPTION_POINTERS* crash) -> LONG {
    exit_now(static_cast<int>(crash->ExceptionRecord->ExceptionCode));
  });
  // Ctrl-Break reaches every process of a console, and is for the parent to answer.
  SetConsoleCtrlHandler([](DWORD event) -> BOOL { return event == CTRL_BREAK_EVENT ? TRUE : FALSE; }, TRUE);
  const Channel channel{private_copy(STD_INPUT_HANDLE, _O_RDONLY, "rb"),
                        private_copy(STD_OUTPUT_HANDLE, _O_WRONLY, "wb")};
  const int empty = _open("NUL", _O_RDONLY);
  if (channel.in == nullptr || channel.out == nullptr || empty < 0) exit_now(EXIT_FAILURE);
  _dup2(empty, 0);
  _close(empty);
  _dup2(2, 1);
  // What a kernel prints just before it crashes is what its author most wants to see.
  for (std::FILE* stream : {stdout, stderr}) std::setvbuf(stream, nullptr, _IONBF, 0);
  return channel;
}

// The parent's job ends the rest.
void end_process_group() { exit_now(EXIT_FAILURE); }

void exit_now(int status, std::string_view message) {
  DWORD written = 0;
  if (!message.empty())
    WriteFile(GetStdHandle(STD_ERROR_HANDLE), message.data(), static_cast<DWORD>(message.size()), &written,
              nullptr);
  for (;;) TerminateProcess(GetCurrentProcess(), static_cast<UINT>(status));
}

}  // namespace fpconform::platform
