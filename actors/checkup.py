"""`reach doctor`'s look at a Ray cluster. A process of its own joins it, since a join can hang for good."""

import asyncio
import os
import sys
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import msgspec

from reach_fabric.actors.ray_runtime import runtime
from reach_fabric.fabric.store.script import FUNCTION
from reach_fabric.protocols.findings import Finding, judge_clock
from reach_fabric.protocols.loopback import is_loopback
from reach_fabric.protocols.wording import clip

JOIN_PATIENCE = 30
NODE_PATIENCE = 30
_MARK = b"finding: "
_UNEXPECTED_DEATH = 2
_TOKEN_CURE = "Copy the head's ~/.ray/auth_token to this machine, or set RAY_AUTH_TOKEN to it."


async def check_ray(address: str, redis_url: str | None, app: str) -> list[Finding]:
    pipe, findings = asyncio.subprocess.PIPE, []
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
    )
    assert process.stdin and process.stdout
    # Not as arguments, which any user can read.
    process.stdin.write(msgspec.json.encode([address, redis_url, app]))
    process.stdin.close()
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(JOIN_PATIENCE) as patience:
                async for line in process.stdout:
                    if line.startswith(_MARK):
                        findings.append(msgspec.json.decode(line.removeprefix(_MARK), type=Finding))
                        patience.reschedule(asyncio.get_running_loop().time() + 2 * NODE_PATIENCE)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if len(findings) > 1 or (findings and findings[0].status != "ok"):
        return findings
    cure = "Check the address and the firewall, and run `ray status` on the head."
    return [Finding("ray", "problem", f"Ray at {address} does not answer. {cure}")]


def _look_from_node(redis_url: str | None, app: str) -> dict[str, Any]:
    """It travels by value and imports for itself, since the node may lack this package."""
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    report: dict[str, Any] = {"has_token": is_token_auth_enabled()}
    try:
        import asyncio
        from importlib.metadata import version

        report["version"] = version("reach-fabric")
        from reach_fabric.fabric.store import checkup, script

        report["function"] = script.FUNCTION
        if redis_url:
            report["ahead"] = asyncio.run(checkup.clock_ahead(redis_url, app))
    except Exception as error:
        report["error"] = str(error)
    return report


def judge_node(host: str, report: dict[str, Any]) -> list[Finding]:
    check, own = f"node {host}", version("reach-fabric")
    cure = f"Install the same build of reach-fabric {own} there, in the Python that runs Ray."
    if "version" not in report:
        return [Finding(check, "problem", f"reach-fabric is not installed. {cure}")]
    if (report["version"], report.get("function")) != (own, FUNCTION):
        return [Finding(check, "problem", f"it has another build, of version {report['version']}. {cure}")]
    if "error" in report:
        return [Finding(check, "problem", f"from there, {report['error']}")]
    if "ahead" not in report:
        return [Finding(check, "ok", f"it has reach-fabric {own}")]
    return [
        Finding(check, "ok", f"it has reach-fabric {own} and reaches Redis"),
        judge_clock(f"clock of {host}", report["ahead"]),
    ]


def judge_membership(nodes: list[dict[str, Any]]) -> Finding:
    """Ray remembers every node, those that were scaled down or have come back included."""
    alive = [node["NodeManagerAddress"] for node in nodes if node["Alive"]]
    died = {node["NodeManagerAddress"] for node in nodes if node.get("DeathReason") == _UNEXPECTED_DEATH}
    if lost := sorted(died.difference(alive)):
        cure = "Check those machines, and run `ray up` again."
        return Finding("ray nodes", "warning", f"{len(alive)} alive, but {', '.join(lost)} died. {cure}")
    return Finding("ray nodes", "ok", f"{len(alive)} alive")


def judge_token(open_hosts: list[str]) -> Finding:
    """`open_hosts` are the nodes that want no token."""
    if not open_hosts:
        return Finding("ray token", "ok", "every node that answered wants one")
    return Finding(
        "ray token",
        "warning" if all(map(is_loopback, open_hosts)) else "problem",
        f"anyone who can reach {', '.join(open_hosts)} can run code there. "
        "Start Ray with RAY_AUTH_MODE=token.",
    )


async def _check_nodes(redis_url: str | None, app: str) -> list[Finding]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes, open_hosts = ray.nodes(), []  # type: ignore[no-untyped-call]
    look = ray.remote(num_cpus=0, max_retries=0)(_look_from_node)

    async def check_node(node: dict[str, Any]) -> list[Finding]:
        host, there = node["NodeManagerAddress"], NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        try:
            async with asyncio.timeout(NODE_PATIENCE):
                report = await look.options(scheduling_strategy=there).remote(redis_url, app)
        except (TimeoutError, ray.exceptions.RayError) as error:
            cure = "Read /tmp/ray/session_latest/logs there, or restart Ray on it."
            return [Finding(f"node {host}", "problem", f"it runs no task ({type(error).__name__}). {cure}")]
        if not report["has_token"]:
            open_hosts.append(host)
        return judge_node(host, report)

    each = await asyncio.gather(*(check_node(node) for node in nodes if node["Alive"]))
    return [judge_token(open_hosts), judge_membership(nodes), *(found for node in each for found in node)]


def _tell(*findings: Finding) -> None:
    for finding in findings:
        os.write(1, b"\n" + _MARK + msgspec.json.encode(finding) + b"\n")


async def _examine(address: str, redis_url: str | None, app: str) -> None:
    try:
        async with runtime.use(address):
            _tell(Finding("ray", "ok", f"{address} can be joined"))
            _tell(*await _check_nodes(redis_url, app))
    except Exception as error:
        cause = clip(" ".join(str(error).split()).split(". ")[0].rstrip("."), 300)
        is_token = "token" in str(error).lower()
        cure = _TOKEN_CURE if is_token else "Check the address, and that Ray and Python match the cluster's."
        _tell(Finding("ray", "problem", f"{cause}. {cure}"))


if __name__ == "__main__":
    asyncio.run(_examine(*msgspec.json.decode(sys.stdin.buffer.read())))
