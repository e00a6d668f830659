// Adds a millisecond to every fsync, to stand in for a disk without a write cache. Linux only:
//
//   cc -shared -fPIC -o target/slow_sync.so benches/slow_sync.c
//   LD_PRELOAD=$PWD/target/slow_sync.so benches/run full

#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(1000);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(1000);
    return syscall(SYS_fdatasync, file);
}
