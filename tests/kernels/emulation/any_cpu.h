/* Has registry.c find every x86 extension. */
#include <cpuid.h>

#define __builtin_cpu_supports(name) 1
#define __get_cpuid_count(leaf, subleaf, eax, ebx, ecx, edx) (*(eax) = ~0u)
