"""The JavaScript that the study and the viewer share: three.js, Spark, and our modules on top of them."""

from pathlib import Path

from stereosplat.io import npm

SPARK = npm.NpmPackage(
    "@sparkjsdev/spark",
    "2.4.0",
    "sha512-aUjgBfhwDRcF3nUwiAD6Nh7IwvxEmW9liz2qrAXIm2BlPYBmn81QbXIpGFLBSr/o0TKGvEXbNIsKujgPGV/7QQ==",
)
# Our modules, by file name. They import the libraries through the page's import map.
SHARED_MODULES = {path.name: path for path in sorted(Path(__file__).with_name("static").glob("*.js"))}


def fetch_three_files() -> dict[str, Path]:
    """Return the files of three.js by relative URL, downloading the package on first use."""
    directory = npm.fetch_package(npm.THREE)
    names = "build/three.module.js", "build/three.core.js", "LICENSE"
    return {f"three/{Path(name).name}": directory / name for name in names}


def fetch_spark_files() -> dict[str, Path]:
    """Return the files that Spark needs beyond `fetch_three_files`, by relative URL."""
    directory = npm.fetch_package(SPARK)
    return {
        "spark/spark.module.js": directory / "dist/spark.module.js",
        "spark/LICENSE": directory / "LICENSE",
        "three/Pass.js": npm.fetch_package(npm.THREE) / "examples/jsm/postprocessing/Pass.js",
    }
