//! From graphs to kernels: fusion, schedules, the kernel IR and math functions.
