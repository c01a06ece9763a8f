/* What Linux and Android add to os_posix.h. */

enum { NK_MAP_ANONYMOUS = 0x20, NK_MADV_HUGEPAGE = 14, NK_MADV_POPULATE_READ = 22, NK_PATH = 1024 };

int madvise(void *, size_t, int);
int sched_getaffinity(int process, size_t, void *mask);
void *fopen(const char *, const char *);
char *fgets(char *, int, void *);
int fclose(void *);
int snprintf(char *, size_t, const char *, ...);
long strtol(const char *, char **, int);
char *strstr(const char *, const char *);
char *strrchr(const char *, int);

static void nk_prefer_huge_pages(void *pages, size_t bytes) { madvise(pages, bytes, NK_MADV_HUGEPAGE); }
static void nk_page_in(const void *pages, size_t bytes) { madvise((void *)pages, bytes, NK_MADV_POPULATE_READ); }

/* The number at `position` in a control group's file; 0 if there is none. */
static long nk_group_number(const char *mount, const char *group, const char *name, int position) {
    char text[2 * NK_PATH], *rest = text;
    long number = 0;
    snprintf(text, sizeof text, "/sys/fs/cgroup%s%s/%s", mount, group, name);
    void *file = fopen(text, "re");
    if (!file) return 0;
    if (fgets(text, sizeof text, file))
        for (int i = 0; i <= position; i++) number = strtol(rest, &rest, 10);
    fclose(file);
    return number;
}

/* Lowers `cpus` to the quota of `group` and of each group above it. A container sees its own as the root. */
static long nk_within_quota(long cpus, char *group, int is_version_1) {
    for (char *end = strrchr(group, '\n'); end; end = strrchr(group, '/')) {
        *end = 0;
        long quota = is_version_1 ? nk_group_number("/cpu", group, "cpu.cfs_quota_us", 0)
                                  : nk_group_number("", group, "cpu.max", 0);
        if (quota <= 0) continue;
        long period = is_version_1 ? nk_group_number("/cpu", group, "cpu.cfs_period_us", 0)
                                   : nk_group_number("", group, "cpu.max", 1);
        if (period > 0 && quota / period < cpus) cpus = (quota + period - 1) / period;
    }
    return cpus;
}

static int nk_usable_cpus(void) {
    uint64_t allowed[NK_MAX_THREADS / 64] = {0};
    long cpus = sched_getaffinity(0, sizeof allowed, allowed) != 0;
    for (int i = 0; i < NK_MAX_THREADS / 64; i++) cpus += __builtin_popcountll(allowed[i]);
    void *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) return (int)cpus;
    /* Lines are "0::/path" in version 2, and "4:cpu,cpuacct:/path" or "4:cpu:/path" in version 1. */
    for (char line[NK_PATH], *group; fgets(line, sizeof line, groups);) {
        int is_version_1 = strstr(line, ":cpu,") || strstr(line, "cpu:");
        if ((is_version_1 || line[0] == '0') && (group = strstr(line, ":/")))
            cpus = nk_within_quota(cpus, group + 1, is_version_1);
    }
    fclose(groups);
    return (int)cpus;
}
