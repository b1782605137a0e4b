#include <stdlib.h>

#include "primes.h"

int main(int argc, char **argv) {
    print_primes(argc > 1 ? strtoul(argv[1], NULL, 10) : 20);
    return 0;
}
