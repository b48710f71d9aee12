"""An extension module that links without complaint, and then fails to import."""

from setuptools import Extension, setup  # type: ignore[import-untyped, unused-ignore]

LIBRARIES: list[str] = ["vendor", "cudart_static", "stdc++", "dl", "rt", "pthread"]

setup(
    ext_modules=[
        Extension(
            "example", ["module.c"], library_dirs=["../common"], libraries=LIBRARIES
        )
    ]
)
