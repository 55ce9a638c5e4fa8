"""Connects to a Ray cluster, or starts an embedded one that makes no external connections."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from chronos_dist.engines.environment import override_environment
from chronos_dist.errors import InputError, get_first_line

LOOPBACK_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # sets the node's address to 127.0.0.1 on every operating system
}
# Worker logs remain in Ray's session directory.
LOGGING_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def has_existing_cluster() -> bool:
    """Returns whether Ray is initialized or RAY_ADDRESS names a cluster, as it does under `ray job submit`."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return is_connected or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


@contextmanager
def connect_to_ray() -> Iterator[bool]:
    """Connects to Ray and yields whether the cluster is embedded. A connection that the caller opened stays open."""
    is_embedded = not has_existing_cluster()
    with ExitStack() as stack:
        if is_embedded:
            stack.enter_context(override_environment(LOOPBACK_ENVIRONMENT))
        import ray

        if not ray.is_initialized():
            if is_embedded:
                home_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chronos-dist-home-")))
                stack.enter_context(_use_private_auth_token(home_directory / "token"))
                stack.callback(ray.shutdown)
                _start_embedded_cluster(home_directory)
            else:
                stack.callback(ray.shutdown)
                _connect_to_ray_address()
        yield is_embedded


@contextmanager
def _use_private_auth_token(token_file: Path) -> Iterator[None]:
    """Generates a token, so that other users of the machine cannot connect to the cluster."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    token_file.write_text(secrets.token_hex(32))
    with override_environment({"RAY_AUTH_TOKEN_PATH": str(token_file)}):
        AuthenticationTokenLoader.instance().reset_cache()  # Ray caches the token per process
        try:
            yield
        finally:
            AuthenticationTokenLoader.instance().reset_cache()


def _start_embedded_cluster(home_directory: Path) -> None:
    """Starts Ray with HOME set to the temporary `home_directory`. Workers get the user's HOME.

    Even with usage statistics disabled, Ray's head queries cloud metadata servers unless HOME has a cluster config.
    """
    import ray
    from ray._private import ray_constants

    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    runtime_environment = {"env_vars": {"HOME": str(Path.home())}}
    # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this constant on import, which the caller may have done already.
    original_cluster_flag = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with override_environment({"HOME": str(home_directory), "PYTHONUSERBASE": site.getuserbase()}):
            ray.init("local", include_dashboard=False, **LOGGING_OPTIONS, runtime_env=runtime_environment)
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = original_cluster_flag


def _connect_to_ray_address() -> None:
    import ray

    if os.environ["RAY_ADDRESS"].startswith(("ray://", "http://", "https://")):
        raise InputError(
            "RAY_ADDRESS is a Ray Client or dashboard address, which Ray Data does not support. "
            "Use 'ray job submit -- chronos-dist ...', or the head's host:port from a node of the cluster."
        )
    try:
        ray.init(**LOGGING_OPTIONS)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"cannot join the Ray cluster in RAY_ADDRESS ({get_first_line(error)}). "
            "Correct it, or unset it to run locally."
        ) from None
