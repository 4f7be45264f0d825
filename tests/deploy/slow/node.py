"""Does a node's job without containers: runs a pod's command, with its environment and secrets, as a process.

Three things differ from a real pod. Mounts lie under a folder of their own, every address is 127.0.0.1, and the image
is a Python environment with the same packages.
"""

import base64
import os
import re
import uuid

from dask.utils import parse_bytes
from deploy.processes import ROOT

IMAGE_ENV = dict(re.findall(r"^ENV (\w+)=(\S+)$", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE))
# Should a process look for credentials that it was not given, it must not leave this machine.
NO_CLOUD = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull}


class Node:
    def __init__(self, release, processes, tools):
        self.release, self.processes = release, processes
        self.path = f"{tools}/image/bin:/usr/bin:/bin"

    def secret(self, name):
        return {key: base64.b64decode(text).decode() for key, text in self.release.one("secret", name)["data"].items()}

    def start(self, pod, command=None):
        """Start the pod's own command, or another one as `kubectl exec` would."""
        [container], root = pod["spec"]["containers"], self.processes.folder / uuid.uuid4().hex[:8]
        mounts = self._mount(pod["spec"], root)
        env = self._environment(container)
        own = [_expand(word, env) for word in container["command"] + container["args"]]

        def here(text):
            text = re.sub(rf"[\w-]+\.{self.release.namespace}\.svc", "127.0.0.1", text)
            return re.sub(f"(^|=)({'|'.join(mounts)})(?=/|$)", rf"\1{root}\2", text)

        env = {name: here(value) for name, value in env.items()}
        env |= NO_CLOUD | {"PATH": self.path, "TMPDIR": f"{root}/tmp"}
        return self.processes.start(command or [here(word) for word in own], env, root / "tmp")

    def _mount(self, spec, root):
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in spec["containers"][0]["volumeMounts"]}
        for path, volume in mounts.items():
            folder = root / path.lstrip("/")
            folder.mkdir(parents=True)
            for name, content in (self.secret(volume["secret"]["secretName"]) if "secret" in volume else {}).items():
                (folder / name).write_text(content)
        return list(mounts)

    def _environment(self, container):
        env = dict(IMAGE_ENV)
        for source in container.get("envFrom", []):
            env |= self.secret(source["secretRef"]["name"])
        for entry in container["env"]:
            match entry:
                case {"value": value}:
                    value = _expand(value, env)
                case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                    value = "127.0.0.1"
                case {"valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}:
                    value = str(parse_bytes(container["resources"]["limits"]["memory"]))
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    value = self.secret(name)[key]
                case _:
                    raise NotImplementedError(entry)
            env[entry["name"]] = value
        return env


def _expand(text, env):
    """Kubernetes replaces $(NAME) if it knows the name, and $$ by $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)
