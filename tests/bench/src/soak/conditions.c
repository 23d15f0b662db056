// Loaded into a program under test, to give it wrong clocks and a full disk without root.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// The file that conditions.rs writes.
struct conditions {
    int64_t wall_seconds_ahead;
    int64_t uptime_seconds_ahead;
    int64_t disk_is_full;
};

static const struct conditions ordinary;
static const volatile struct conditions *now = &ordinary;
static char disk[PATH_MAX];
static int (*true_clock)(clockid_t, struct timespec *);

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("SOAK_CONDITIONS"), O_RDONLY);
    now = mmap(NULL, sizeof *now, PROT_READ, MAP_SHARED, file, 0);
    if (now == MAP_FAILED || !realpath(getenv("SOAK_DISK"), disk)) abort();
    close(file);
    true_clock = dlsym(RTLD_NEXT, "clock_gettime");
    // The sampler gives the kernel deadlines by the monotonic clock, so it must see the true one.
    unsetenv("LD_PRELOAD");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = true_clock ? true_clock(clock, time) : syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += now->wall_seconds_ahead;
    if (clock == CLOCK_MONOTONIC || clock == CLOCK_BOOTTIME) time->tv_sec += now->uptime_seconds_ahead;
    return result;
}

// As on a real disk, a file can still be overwritten, and cannot grow.
static bool has_no_room(int file, off_t end) {
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    if (!now->disk_is_full || fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return false;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || strncmp(path, disk, strlen(disk)) != 0) return false;
    if (end <= status.st_size && !(fcntl(file, F_GETFL) & O_APPEND)) return false;
    errno = ENOSPC;
    return true;
}

ssize_t write(int file, const void *bytes, size_t length) {
    if (now->disk_is_full && has_no_room(file, lseek(file, 0, SEEK_CUR) + length)) return -1;
    return syscall(SYS_write, file, bytes, length);
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) {
    return has_no_room(file, offset + length) ? -1 : syscall(SYS_pwrite64, file, bytes, length, offset);
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset) {
    off_t end = offset;
    for (int part = 0; part < count; part++) end += parts[part].iov_len;
    return has_no_room(file, end) ? -1 : syscall(SYS_pwritev, file, parts, count, offset, 0L);
}

int posix_fallocate(int file, off_t offset, off_t length) {
    return has_no_room(file, offset + length) || syscall(SYS_fallocate, file, 0, offset, length) ? errno : 0;
}
