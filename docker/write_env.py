"""Write the compose stack's settings, with new secrets: python docker/write_env.py ENV_FILE DATA_FOLDER [SOCKET]

An existing file is kept, since the stack's volumes hold its passwords.
"""

import base64
import os
import secrets
import sys
from pathlib import Path

PASSWORDS = ("ADMIN_PASSWORD", "S3_PASSWORD", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "API_SECRET", "JWT_SECRET")


def write_env(file: Path, data: Path, socket: Path = Path("/var/run/docker.sock")) -> None:
    if file.exists():
        return
    if not socket.exists():
        sys.exit(f"{socket} does not exist. Start Docker, or set DOCKER_SOCKET.")
    data.mkdir(parents=True, exist_ok=True)
    settings = {
        "DATA": data.resolve(),
        "GPUS": len(list(Path("/dev").glob("nvidia[0-9]*"))) or 1,
        "HOST_USER": f"{os.getuid()}:{os.getgid()}",
        "DOCKER_SOCKET": socket,
        "DOCKER_GROUP": socket.stat().st_gid,
        "FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
        **{name: secrets.token_hex(32) for name in PASSWORDS},
    }
    file.touch(mode=0o600)
    # Single quotes keep a $ or a space in a path as it is.
    escaped = {name: str(value).replace("'", r"\'") for name, value in settings.items()}
    file.write_text("".join(f"{name}='{value}'\n" for name, value in escaped.items()))


if __name__ == "__main__":
    write_env(*map(Path, sys.argv[1:]))
