"""What a program that embeds a library relies on: its memory, its threads and its build system."""

import os
import subprocess

import numpy as np
import pytest
from small_network import IMAGE, expected
from support import assert_matches, need_program, network, normal

import netkiln as nk

PRELUDE = """
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "test.h"

float in[TEST_X0_COUNT];

/* How many threads the process has, or with `state` how many of them are in that state. */
int threads(char state) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], found = 0;
        sprintf(path, "/proc/self/task/%s/stat", task->d_name);
        FILE *file = task->d_name[0] == '.' ? NULL : fopen(path, "r");
        count += file && fscanf(file, "%*d %*s %c", &found) == 1 && (!state || found == state);
        if (file) fclose(file);
    }
    closedir(tasks);
    return count;
}
"""

IN_THE_CALLERS_MEMORY = f"""{PRELUDE}
static void *work(void *logits) {{
    float scores[TEST_Y1_COUNT];
    size_t bytes = TEST_MEMORY_BYTES(2);
    char *memory = malloc(bytes + 1);
    test_t *net;
    int failed = !test_create_in(&net, 2, memory, bytes - 1) || net || test_create_in(&net, 2, memory + 1, bytes);
    for (int i = 0; i < 3 && !failed; i++) {{
        memset(memory, 0xFF, bytes + 1);
        failed = test_run(net, in, logits, scores);
    }}
    test_destroy(net);
    free(memory);
    return failed ? logits : NULL;
}}

int main(void) {{
    float logits[3][TEST_Y0_COUNT], scores[TEST_Y1_COUNT];
    pthread_t other;
    test_t *net;
    void *failed;
    if (!fread(in, sizeof in, 1, stdin) || pthread_create(&other, NULL, work, logits[0]) || work(logits[1])) return 1;
    if (pthread_join(other, &failed) || failed) return 1;
    if (test_create(&net, 2) || test_run(net, in, logits[2], scores)) return 2;
    test_destroy(net);
    return !fwrite(logits, sizeof logits, 1, stdout);
}}
"""


def assert_runs(*command):
    logits = np.frombuffer(subprocess.check_output(command, input=IMAGE.tobytes()), "float32")
    assert_matches(logits.reshape(3, 10), expected()["y0"].repeat(3, 0))


def test_instances_run_at_once_in_the_callers_memory_and_valgrind_finds_nothing(built, c_program):
    program = c_program(built("x86-64"), IN_THE_CALLERS_MEMORY, "-ltest")
    assert_runs(program)
    checks = ["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all", "--fair-sched=yes"]
    assert_runs(need_program("valgrind"), "-q", *checks, program)


@pytest.mark.parametrize("library", ["test::test", "test::static"])
def test_cmake_finds_the_build(built, tmp_path, library):
    (tmp_path / "main.c").write_text(IN_THE_CALLERS_MEMORY)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C)\nfind_package(test CONFIG REQUIRED)\n"
        f"add_executable(user main.c)\ntarget_link_libraries(user {library} pthread)\n"
    )
    subprocess.run([need_program("cmake"), ".", f"-DCMAKE_PREFIX_PATH={built('host')}"], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "."], cwd=tmp_path, check=True)
    assert_runs(tmp_path / "user")


def test_pkg_config_finds_the_build(built, tmp_path):
    (tmp_path / "model").symlink_to(built("host"))
    (tmp_path / "main.c").write_text(IN_THE_CALLERS_MEMORY)
    command = f"cc main.c -static $({need_program('pkg-config')} --static --cflags --libs test)"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True, env=os.environ | {"PKG_CONFIG_PATH": "model"})
    assert_runs(tmp_path / "a.out")


def test_workers_sleep_when_idle_and_end_at_destroy(built, c_program):
    source = f"""{PRELUDE}
        int main(void) {{
            float logits[TEST_Y0_COUNT], scores[TEST_Y1_COUNT];
            test_t *net;
            if (test_create(&net, 4) || test_run(net, in, logits, scores) || threads(0) != 4) return 1;
            while (threads('S') < 3) usleep(1000);
            test_destroy(net);
            while (threads(0) > 1) usleep(1000);
            return 0;
        }}"""
    subprocess.run([c_program(built("host"), source, "-ltest")], check=True, timeout=60)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return nk.compile(network(nk.relu, normal(64))[0], out=tmp_path_factory.mktemp("tiny"))


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 6),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}, 6),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "250000 100000\n"}, 3),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "900000 100000\n"}, 6),
        (
            {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "2 1\n", "sys/fs/cgroup/a/b/cpu.max": "4 1\n"},
            2,
        ),
        (
            {
                "proc/self/cgroup": "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            },
            1,
        ),
    ],
)
def test_the_default_threads_follow_affinity_and_quota(tiny, tmp_path, c_program, files, count):
    """The library is shown six CPUs, and the test's own files in place of the system's."""
    source = f"""{PRELUDE}
        FILE *__real_fopen(const char *, const char *);
        FILE *__wrap_fopen(const char *path, const char *mode) {{
            return __real_fopen(path + !!strstr(path, "cgroup"), mode);
        }}
        int __wrap_sched_getaffinity(int process, size_t size, unsigned char *mask) {{
            return *mask = 0xDB, process || !size;
        }}
        int main(void) {{
            test_t *net;
            return test_create(&net, 0) ? 99 : threads(0);
        }}"""
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    program = c_program(tiny, source, "libtest.a", "-Wl,--wrap=fopen,--wrap=sched_getaffinity")
    assert subprocess.run([program], cwd=tmp_path).returncode == count


def test_many_runs_and_many_instances_do_not_grow_memory(tiny, c_program):
    source = f"""{PRELUDE}
        #include <malloc.h>
        static size_t in_use(void) {{
            size_t pages = 0;
            FILE *file = fopen("/proc/self/statm", "r");
            if (fscanf(file, "%zu", &pages) != 1) abort();
            fclose(file);
            return pages * 4096 + mallinfo2().uordblks;
        }}
        static void live(int runs) {{
            float out[TEST_Y0_COUNT];
            test_t *net;
            if (test_create(&net, 2)) abort();
            while (runs--) if (test_run(net, in, out)) abort();
            test_destroy(net);
        }}
        int main(void) {{
            for (int i = 0; i < 20; i++) live(1), in_use();
            size_t before = in_use();
            live(100000);
            for (int i = 0; i < 1000; i++) live(1);
            return in_use() > before;
        }}"""
    subprocess.run([c_program(tiny, source, "-ltest")], check=True)


@pytest.mark.parametrize("name", ["program", "model", "api"])
def test_a_network_may_be_named_like_a_file_of_the_glue(tmp_path, name):
    net, inputs = network(nk.relu, normal(64), name=name)
    assert nk.load(nk.compile(net, out=tmp_path))(inputs["x0"]).min() == 0
