"""Compiles the steps that every record pays for. With no C compiler the install goes on, and their sources run."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LOADER = runpy.run_path("src/kafkasup/_compiled/__init__.py")
DIRECTIVES = {
    "annotation_typing": False,  # Annotations are for mypy. Only the .pxd files say what is a C type.
    "infer_types": True,
    "nonecheck": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}
C_FLAGS = ["-O2", "-g0", "-w"]


class Compile(build_ext):
    def run(self):
        self.parallel = os.cpu_count()
        for folder in {Path(self.build_lib), *([Path("src")] if self.inplace else [])}:
            for old in folder.glob(f"kafkasup/_compiled/*{self.get_ext_filename('')}"):
                old.unlink()
        # Cython finds one module from another by its package, which is not how the folders lie here.
        for package in {Path(each.sources[0]).parts[0] for each in self.extensions}:
            shutil.copytree(package, Path(self.build_temp, "kafkasup", package), dirs_exist_ok=True)
        Path(self.build_temp, "kafkasup/__init__.py").touch()
        super().run()

    def build_extension(self, extension):
        source, options = Path("kafkasup", extension.sources[0]), [f"-X{key}={on}" for key, on in DIRECTIVES.items()]
        subprocess.run([sys.executable, "-m", "cython", *options, source], cwd=self.build_temp, check=True)
        extension.sources = [str(self.build_temp / source.with_suffix(".c"))]
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": Compile},
    ext_modules=[
        Extension(f"kafkasup._compiled.{name}", [f"{module}.py"], extra_compile_args=C_FLAGS, optional=True)
        for module, name in LOADER["binary_names"](".").items()
    ],
)
