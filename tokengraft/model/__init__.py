"""Running a model: loading it, and comparing it with its base. Callers import torch only once they run one."""
