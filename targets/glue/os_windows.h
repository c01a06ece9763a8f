/* os.h for 64-bit Windows. */

struct nk_thread {
    void *handle;
};

struct nk_monitor {
    void *lock, *condition; /* an SRWLOCK and a CONDITION_VARIABLE */
};

void *CreateThread(void *, size_t stack, void *(*)(void *), void *, unsigned long flags, unsigned long *id);
unsigned long WaitForSingleObject(void *, unsigned long milliseconds);
int CloseHandle(void *);
int SwitchToThread(void);
void *GetCurrentProcess(void);
int GetProcessAffinityMask(void *process, uint64_t *own, uint64_t *system);
void AcquireSRWLockExclusive(void *);
void ReleaseSRWLockExclusive(void *);
int SleepConditionVariableSRW(void *, void *lock, unsigned long milliseconds, unsigned long flags);
void WakeAllConditionVariable(void *);
void *VirtualAlloc(void *, size_t, unsigned long type, unsigned long protection);
int VirtualFree(void *, size_t, unsigned long type);

static const unsigned long NK_FOR_EVER = 0xFFFFFFFF;

static int nk_start_thread(nk_thread *thread, void *(*function)(void *), void *argument) {
    return !(thread->handle = CreateThread(NULL, 0, function, argument, 0, NULL));
}

static void nk_join_thread(nk_thread *thread) {
    WaitForSingleObject(thread->handle, NK_FOR_EVER);
    CloseHandle(thread->handle);
}

static void nk_yield(void) { SwitchToThread(); }
static int nk_process(void) { return 1; }

static int nk_usable_cpus(void) {
    uint64_t own, system;
    return GetProcessAffinityMask(GetCurrentProcess(), &own, &system) && own ? __builtin_popcountll(own) : 1;
}

static void nk_open_monitor(nk_monitor *monitor) { *monitor = (nk_monitor){0}; }
static void nk_close_monitor(nk_monitor *monitor) {}
static void nk_lock(nk_monitor *monitor) { AcquireSRWLockExclusive(&monitor->lock); }
static void nk_unlock(nk_monitor *monitor) { ReleaseSRWLockExclusive(&monitor->lock); }
static void nk_wait(nk_monitor *monitor) { SleepConditionVariableSRW(&monitor->condition, &monitor->lock, NK_FOR_EVER, 0); }
static void nk_wake_waiters(nk_monitor *monitor) { WakeAllConditionVariable(&monitor->condition); }

static void *nk_map(size_t bytes) {
    enum { COMMIT_AND_RESERVE = 0x3000, READ_WRITE = 4 };
    return VirtualAlloc(NULL, bytes, COMMIT_AND_RESERVE, READ_WRITE);
}

static void nk_unmap(void *pages, size_t bytes) {
    enum { RELEASE = 0x8000 };
    VirtualFree(pages, 0, RELEASE);
}

/* Halide's objects follow Microsoft's conventions, and ask for this symbol wherever they use floats. */
__attribute__((selectany)) int _fltused = 1;
