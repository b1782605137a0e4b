#include <stdio.h>

#include "primes.h"

void print_primes(unsigned long limit) {
    printf("Primes below %lu:", limit);
    for (unsigned long number = 0; number < limit; number++)
        if (is_prime(number))
            printf(" %lu", number);
    putchar('\n');
}
