"""Settings that suit a command and that a library must leave alone."""

import os
from pathlib import Path


def cache_compiled_programs() -> None:
    """Keep compiled programs on disk, so that a second run of the same shape compiles nothing."""
    import jax

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxsim")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return  # without a cache, runs are only slower
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
