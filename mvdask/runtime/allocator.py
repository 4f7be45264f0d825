"""The allocator's settings for the worker processes that mvdask starts."""

LARGEST_REUSED_BYTES = 2**25

# Dask's nanny sets MALLOC_TRIM_THRESHOLD_ low, after which every array over 128 kB comes fresh from the kernel, and
# faulting its pages in takes several times longer than reading a chunk into it. These are the limits that glibc would
# reach by itself.
WORKER_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(LARGEST_REUSED_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(2 * LARGEST_REUSED_BYTES),
}
