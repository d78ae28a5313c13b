"""A real Dovecot on loopback, with one account."""

import asyncio
import imaplib
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import trustme

from tests.servers import HOST

USER, PASSWORD = "bot@example.com", 'hunter"2\\x'

_CONFIG = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = {host}
ssl_cert = <{home}/server.pem
ssl_key = <{home}/server.pem
default_login_user = nobody
default_internal_user = daemon
default_internal_group = daemon
first_valid_uid = 1
mail_location = maildir:~/mail
mail_fsync = never
auth_failure_delay = 0
passdb {{
  driver = passwd-file
  args = {home}/users
}}
userdb {{
  driver = static
  args = uid=nobody gid={gid} home={home}/account
}}
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""
# Its paths under /usr are compiled in, so it gets a mount namespace in which they exist.
_START = 'mount -t overlay overlay -o "lowerdir=$1:/usr" /usr && exec /usr/sbin/dovecot -F -c "$2"'


class Dovecot:
    def __init__(self, home):
        self.home, self.ca_file = home, str(home / "ca.pem")
        with ExitStack() as held:
            self.port, self.tls_port = (
                held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(2)
            )

    @contextmanager
    def client(self):
        """The mailbox's owner, in their own mail program."""
        context = ssl.create_default_context(cafile=self.ca_file)
        with imaplib.IMAP4_SSL(HOST, self.tls_port, ssl_context=context, timeout=20) as client:
            client.login(USER, PASSWORD)
            yield client

    def deliver(self, *mails, folder="INBOX", days_ago=0):
        with self.client() as client:
            for mail in mails:
                assert client.append(folder, None, time.time() - days_ago * 86400, mail)[0] == "OK"

    def flags(self):
        with self.client() as client:
            client.select(readonly=True)
            return client.fetch("1:*", "(FLAGS)")[1]

    def renumber(self):
        """As a restore from a backup does."""
        mail = self.home / "account/mail"
        validity = int((mail / "dovecot-uidlist").read_text().split()[1][1:])
        for index in mail.glob("dovecot*index*"):
            index.unlink()
        (mail / "dovecot-uidlist").write_text(f"3 V{validity + 1} N1\n")

    def configure(self):
        authority, nobody = trustme.CA(), pwd.getpwnam("nobody")
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(self.home / "server.pem")
        (self.home / "users").write_text(f"{USER}:{{PLAIN}}{PASSWORD}\n")
        (self.home / "account").mkdir()
        os.chown(self.home / "account", nobody.pw_uid, nobody.pw_gid)
        self.home.chmod(0o755)
        (self.home / "conf").write_text(_CONFIG.format(host=HOST, gid=nobody.pw_gid, **vars(self)))


@asynccontextmanager
async def dovecot_server():
    program = shutil.which("dovecot")
    assert program, "dovecot is not on PATH: run `make test-system`"
    assert os.geteuid() == 0, "Dovecot needs root"
    usr = Path(program).resolve().parents[1]
    # Not under pytest's folder, which Dovecot's unprivileged processes may not enter.
    with tempfile.TemporaryDirectory(prefix="dovecot-") as home:
        server = Dovecot(Path(home))
        server.configure()
        start = ["unshare", "--mount", "sh", "-c", _START, "sh", usr]
        command = [program, "-F", "-c"] if usr == Path("/usr") else start
        with subprocess.Popen([*command, server.home / "conf"]) as process:
            try:
                while not _listens(server.tls_port):
                    assert process.poll() is None, "Dovecot did not start"
                    await asyncio.sleep(0.02)
                yield server
            finally:
                process.terminate()
                print((server.home / "log").read_text() if (server.home / "log").exists() else "")


def _listens(port):
    with socket.socket() as caller:
        return caller.connect_ex((HOST, port)) == 0
