/* os.h for Linux, Android, macOS and iOS. */

struct nk_thread {
    void *handle;
};

/* Room for any of these systems' pthread_mutex_t and pthread_cond_t, the largest of which takes 64 bytes. */
struct nk_monitor {
    uint64_t lock[16], condition[16];
};

int pthread_create(void **, const void *, void *(*)(void *), void *);
int pthread_join(void *, void **);
int pthread_mutex_init(void *, const void *);
int pthread_mutex_destroy(void *);
int pthread_mutex_lock(void *);
int pthread_mutex_unlock(void *);
int pthread_cond_init(void *, const void *);
int pthread_cond_destroy(void *);
int pthread_cond_wait(void *, void *);
int pthread_cond_broadcast(void *);
int sched_yield(void);
int getpid(void);
void *mmap(void *, size_t, int protection, int flags, int file, long offset);
int munmap(void *, size_t);

#ifdef __APPLE__
enum { NK_MAP_ANONYMOUS = 0x1000, NK_SC_NPROCESSORS_ONLN = 58 };
long sysconf(int);
static int nk_usable_cpus(void) { return (int)sysconf(NK_SC_NPROCESSORS_ONLN); }
#else
#include "os_linux.h"
#endif

static int nk_start_thread(nk_thread *thread, void *(*function)(void *), void *argument) {
    return pthread_create(&thread->handle, NULL, function, argument);
}

static void nk_join_thread(nk_thread *thread) { pthread_join(thread->handle, NULL); }
static void nk_yield(void) { sched_yield(); }
static int nk_process(void) { return getpid(); }

static void nk_open_monitor(nk_monitor *monitor) {
    pthread_mutex_init(monitor->lock, NULL);
    pthread_cond_init(monitor->condition, NULL);
}

static void nk_close_monitor(nk_monitor *monitor) {
    pthread_cond_destroy(monitor->condition);
    pthread_mutex_destroy(monitor->lock);
}

static void nk_lock(nk_monitor *monitor) { pthread_mutex_lock(monitor->lock); }
static void nk_unlock(nk_monitor *monitor) { pthread_mutex_unlock(monitor->lock); }
static void nk_wait(nk_monitor *monitor) { pthread_cond_wait(monitor->condition, monitor->lock); }
static void nk_wake_waiters(nk_monitor *monitor) { pthread_cond_broadcast(monitor->condition); }

static void *nk_map(size_t bytes) {
    enum { READ_WRITE = 3, PRIVATE = 2 };
    void *pages = mmap(NULL, bytes, READ_WRITE, PRIVATE | NK_MAP_ANONYMOUS, -1, 0);
    return pages == (void *)-1 ? NULL : pages;
}

static void nk_unmap(void *pages, size_t bytes) { munmap(pages, bytes); }
