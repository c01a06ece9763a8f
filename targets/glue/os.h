/* The few things that the glue asks of an operating system. */

typedef struct nk_thread nk_thread;
/* A lock, and a condition to wait for under it. */
typedef struct nk_monitor nk_monitor;

/* Returns 0 on success. */
static int nk_start_thread(nk_thread *thread, void *(*function)(void *), void *argument);
static void nk_join_thread(nk_thread *thread);
static void nk_yield(void);
/* Differs in a forked child. */
static int nk_process(void);
static int nk_usable_cpus(void);

static void nk_open_monitor(nk_monitor *monitor);
static void nk_close_monitor(nk_monitor *monitor);
static void nk_lock(nk_monitor *monitor);
static void nk_unlock(nk_monitor *monitor);
static void nk_wait(nk_monitor *monitor);
static void nk_wake_waiters(nk_monitor *monitor);

/* Zeroed pages, or null. */
static void *nk_map(size_t bytes);
static void nk_unmap(void *pages, size_t bytes);

#if defined(_WIN32)
#include "os_windows.h"
#elif defined(__wasm__)
#include "os_wasm.h"
#else
#include "os_posix.h"
#endif

#ifdef __wasm__
enum { NK_HAS_THREADS = 0 };
#else
enum { NK_HAS_THREADS = 1 };
#endif

#ifdef __linux__
enum { NK_HAS_HUGE_PAGES = 1 };
#else
enum { NK_HAS_HUGE_PAGES = 0 };
/* These two are only advice. */
static void nk_prefer_huge_pages(void *pages, size_t bytes) {}
static void nk_page_in(const void *pages, size_t bytes) {}
#endif
