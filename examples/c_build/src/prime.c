#include "primes.h"

/* Trial division, as far as the square root. */
bool is_prime(unsigned long number) {
    for (unsigned long divisor = 2; divisor <= number / divisor; divisor++)
        if (number % divisor == 0)
            return false;
    return number >= 2;
}
