"""A throw-away nginx on loopback that ends TLS, with a certificate of its own, before a test's own server."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.programs import require
from support.servers import answers, eventually

SETTINGS = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        location / {{
            proxy_pass {upstream};
            {directives}
        }}
    }}
}}
"""
CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 1"


@contextmanager
def nginx(port, upstream, directives=""):
    """Without `directives` it passes on neither the host's name nor the scheme, as nginx does by default."""
    program = require(shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), "nginx")
    with tempfile.TemporaryDirectory() as folder:
        files = ["-keyout", "key.pem", "-out", "certificate.pem"]
        subprocess.run([*CERTIFICATE.split(), *files], cwd=folder, check=True, capture_output=True)
        Path(folder, "nginx.conf").write_text(SETTINGS.format(port=port, upstream=upstream, directives=directives))
        with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                eventually(lambda: answers(port))
                yield
            finally:
                process.kill()
