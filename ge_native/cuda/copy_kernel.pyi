COPY_KERNEL: int  # the address of a geKernelDef
