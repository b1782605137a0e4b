#ifndef PRIMES_H
#define PRIMES_H

#include <stdbool.h>

bool is_prime(unsigned long number);
void print_primes(unsigned long limit);

#endif
