/* How GE's other libraries reach Python, which only libruntime.so embeds. Private to them. */
#ifndef GE_SERVICE_H
#define GE_SERVICE_H

/* Opens the driver, imports a module and gives the address that its entry_point() returns. After a
 * failure it gives null, and `*problem` is the cause. */
__attribute__((visibility("default"))) void *geStartService(const char *module,
                                                            const char **problem);

#endif
