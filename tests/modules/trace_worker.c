/* Preloaded by tests/inject_faults.py. A worker starts again under the command TRACE_WORKER_WITH, and its
 * parent runs untouched. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void start_again(int argc, char** argv) {
  if (argc != 2 || strstr(argv[1], "worker") == NULL) return;
  unsetenv("LD_PRELOAD");
  execlp("sh", "sh", "-c", "exec $TRACE_WORKER_WITH \"$0\" \"$1\"", argv[0], argv[1], (char*)NULL);
}
