"""A real API server, and a stand-in for the kubelet that runs what the server has accepted."""

import base64
import http.client
import json
import os
import secrets
import subprocess

from container import Container, Image, as_user, mount, sandbox
from hosts import wait_until
from network import TOOLS, output

PROGRAMS = TOOLS / "kubernetes/bin"


class ApiServer:
    """It has no nodes and no controllers. It warns of whatever is not a restricted pod."""

    def __init__(self, machine, folder):
        token, log = secrets.token_hex(), folder / "server.log"
        (folder / "tokens").write_text(f"{token},tester,1,system:masters\n")
        output("openssl", "genrsa", "-out", folder / "accounts.pem")
        self.processes = [
            machine.start(PROGRAMS / "etcd", log=folder / "etcd.log", cwd=folder),
            machine.start(
                PROGRAMS / "kube-apiserver",
                f"--advertise-address={machine.address}",
                "--cert-dir=.",
                "--etcd-servers=http://127.0.0.1:2379",
                "--service-account-issuer=https://localhost",
                "--service-account-key-file=accounts.pem",
                "--service-account-signing-key-file=accounts.pem",
                "--service-cluster-ip-range=198.51.100.0/24",
                "--token-auth-file=tokens",
                log=log,
                cwd=folder,
            ),
        ]
        self.flags = [
            f"--cache-dir={folder}/cache",
            f"--certificate-authority={folder}/apiserver.crt",
            "--kubeconfig=/dev/null",
            f"--server=https://{machine.address}:6443",
            f"--token={token}",
            "--warnings-as-errors",
        ]
        label = ["label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"]
        wait_until(lambda: self.kubectl("get", "--raw=/readyz").returncode == 0, log.read_text)
        wait_until(lambda: self.kubectl(*label).returncode == 0, log.read_text)

    def kubectl(self, *arguments, cwd=None):
        command = [PROGRAMS / "kubectl", *self.flags, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=cwd)

    def dry_run(self, folder):
        return self.kubectl(
            "apply", "-k", folder, "--dry-run=server", "--validate=strict", "-ojson"
        )

    def secret(self, name):
        data = json.loads(self.kubectl("get", "secret", name, "-ojson").stdout)["data"]
        return {file: base64.b64decode(text) for file, text in data.items()}

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


def write_secret(folder, files, mode, group):
    """As the kubelet does: root's files, behind two links, and readable by any fsGroup."""
    (folder / "..version").mkdir()
    (folder / "..data").symlink_to("..version")
    for name, content in files.items():
        file = folder / "..version" / name
        file.write_bytes(content)
        os.chown(file, 0, group or 0)
        file.chmod(mode | (0o440 if group else 0))
        (folder / name).symlink_to(f"..data/{name}")


class Pod:
    def __init__(self, spec, machine, server, commands, folder):
        self.spec, self.machine, self.commands, self.folder = spec, machine, commands, folder
        for volume in spec["volumes"]:
            self.make_volume(volume, server)
        for container in spec.get("initContainers", []):
            assert self.start(container).wait() == 0
        (self.container,) = spec["containers"]
        self.main = self.start(self.container)

    def volume_path(self, name):
        return self.folder / self.machine.name / name

    def make_volume(self, volume, server):
        path, group = self.volume_path(volume["name"]), self.spec["securityContext"].get("fsGroup")
        path.mkdir(parents=True)
        os.chown(path, 0, group or 0)
        path.chmod(0o2777 if group else 0o777)
        if secret := volume.get("secret"):
            write_secret(path, server.secret(secret["secretName"]), secret["defaultMode"], group)

    def start(self, container):
        image, security = Image(), self.spec["securityContext"]
        options = [] if self.spec.get("shareProcessNamespace") else ["--as-pid-1"]
        for use in container["volumeMounts"]:
            # The sandbox has a /tmp already, in which the checkout may be.
            if use["mountPath"] != "/tmp":
                source = self.volume_path(use["name"])
                options += mount(source, use["mountPath"], use.get("readOnly", False))
        command = [
            *sandbox(self.commands, *image.options, *options),
            *as_user(security["runAsUser"], security["runAsGroup"], security.get("fsGroup")),
            *container.get("command", image.entrypoint),
            *container.get("args", [] if "command" in container else image.cmd),
        ]
        env = image.env | {item["name"]: item["value"] for item in container.get("env", [])}
        return Container(self.machine, command, env, self.folder / f"{self.machine.name}.log")

    def port(self, name):
        return {port["name"]: port["containerPort"] for port in self.container["ports"]}[name]

    def probe(self, kind):
        """The answer's text if the probe passes, and otherwise None."""
        request = self.container[f"{kind}Probe"]["httpGet"]
        connection = http.client.HTTPConnection(self.machine.address, self.port(request["port"]))
        try:
            connection.request("GET", request["path"])
            answer = connection.getresponse()
            return answer.read().decode().strip() if 200 <= answer.status < 400 else None
        except ConnectionError:
            return None
        finally:
            connection.close()
