"""The time and memory of a build of the simulated telco, beside those of another version.

python -m benchmarks.scale DIRECTORY [--clients 200000 2000000] [--baseline CHECKOUT] [--score]

It leaves a workspace for each size in DIRECTORY, for `benchmarks.pages`.
"""

import argparse
from pathlib import Path

import churnviz
from benchmarks.timing import profile_command


def generate_telco(directory, client_count):
    """Return the directory of a simulated telco, which is generated once."""
    if not (data := directory / f"data-{client_count}").exists():
        profile_command("demo", data, "--kind", "telco", "--clients", client_count)
    return data


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--clients", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--baseline", type=Path, help="a checkout of another version")
    parser.add_argument("--score", action="store_true", help="also score again without training")
    options = parser.parse_args()
    directory, checkouts = options.directory.resolve(), {"workspace": None}
    if options.baseline:
        checkouts["baseline"] = options.baseline.resolve()
    for client_count in options.clients:
        data = generate_telco(directory, client_count)
        for name, checkout in checkouts.items():
            workspace = directory / f"{name}-{client_count}"
            for command in ("build", "score")[: 1 + options.score]:
                arguments = command, data, "--workspace", workspace
                seconds, private, resident, cpu = profile_command(*arguments, checkout=checkout)
                print(
                    f"{workspace.name} {command}: {seconds:.0f} s ({cpu:.0f} s of CPU), "
                    f"{private:.2f} GB private, "
                    f"{resident:.2f} GB resident",
                    churnviz.open_run(workspace).manifest.timings,
                    flush=True,
                )


if __name__ == "__main__":
    main()
