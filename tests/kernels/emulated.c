/* Reads a memory image to a fixed address, makes the kernel call that its first words name, and writes it back. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef void Entry(long, long, long, long, long);
Entry ENTRIES; /* The compiler's command line names them. */

int streamd_nap(int microseconds) { return 0; }

int main(int count, char **arguments) {
    Entry *entries[] = {ENTRIES};
    size_t size = atol(arguments[2]);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    long *image = mmap((void *)atol(arguments[1]), size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (image == MAP_FAILED || fread(image, size, 1, stdin) != 1) return 1;
    entries[image[0]](image[1], image[2], image[3], image[4], image[5]);
    return fwrite(image, size, 1, stdout) != 1;
}
