/* os.h for WebAssembly, where every instance has one thread. */

struct nk_thread {};
struct nk_monitor {};

static int nk_start_thread(nk_thread *thread, void *(*function)(void *), void *argument) { return 1; }
static void nk_join_thread(nk_thread *thread) {}
static void nk_yield(void) {}
static int nk_process(void) { return 1; }
static int nk_usable_cpus(void) { return 1; }

static void nk_open_monitor(nk_monitor *monitor) {}
static void nk_close_monitor(nk_monitor *monitor) {}
static void nk_lock(nk_monitor *monitor) {}
static void nk_unlock(nk_monitor *monitor) {}
static void nk_wait(nk_monitor *monitor) {}
static void nk_wake_waiters(nk_monitor *monitor) {}

static void *nk_map(size_t bytes) { return calloc(1, bytes); }
static void nk_unmap(void *pages, size_t bytes) { free(pages); }
