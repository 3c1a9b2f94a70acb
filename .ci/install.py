"""`uv pip install` into this Python, from where pip would install: uv reads neither pip.conf nor `PIP_*`."""

import ast
import os
import subprocess
import sys

# uv's name for each of pip's settings.
VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def pip_settings() -> dict[str, str]:
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    entries = dict(line.split("=", 1) for line in listing.splitlines())
    return {
        key.removeprefix(section).replace("default-timeout", "timeout"): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # The last one wins.
        for key, value in entries.items()
        if key.startswith(section)
    }


def main() -> int:
    settings = pip_settings()
    environment = {
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's way: the best version in any index.
        "UV_SYSTEM_CERTS": "1",
        "UV_HTTP_TIMEOUT": str(round(float(settings.get("timeout", 30)))),
        **os.environ,
        **{variable: " ".join(settings[name].split()) for name, variable in VARIABLES.items() if settings.get(name)},
    }
    # pip passes over a folder that is missing, where uv stops.
    links = [link for link in settings.get("find-links", "").split() if "://" in link or os.path.exists(link)]
    options = [f"--find-links={link}" for link in links]
    options += [f"--constraint={path}" for path in settings.get("constraint", "").split()]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, *options, *sys.argv[1:]]
    return subprocess.call(command, env=environment)


if __name__ == "__main__":
    sys.exit(main())
