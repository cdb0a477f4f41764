/* The functions between these two may use the instructions that the first names. */
#define PRAGMA(words) _Pragma(#words)

#if defined(EMULATED)
#define BEGIN_TARGET(names)
#define END_TARGET
#elif defined(__clang__)
#define BEGIN_TARGET(names)                                                                        \
    PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(names) PRAGMA(GCC target(names))
#define END_TARGET
#endif
