"""Whole commands on other CPUs than the host."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import build_command

import ftkit
from ftkit.kernels.native import target

needs_avx2 = pytest.mark.skipif("+avx2" not in target.FEATURES, reason="needs a host with AVX2")
ELF_MACHINE_AARCH64 = 183


def run_on_cpu(cpu_name, command):
    environment = os.environ | {"NUMBA_CPU_NAME": cpu_name}
    return subprocess.check_output(command, env=environment, text=True)


@needs_avx2
def test_avx2_code_trains_the_same_model(data_directory, tmp_path):
    flags = ["-input", data_directory / "train.txt", "-thread", 1, "-epoch", 1, "-dim", 120]
    run_on_cpu("haswell", build_command("supervised", *flags, "-output", tmp_path / "avx2"))
    expected = ftkit.train_supervised(
        data_directory / "train.txt", thread=1, epoch=1, dim=120, verbose=0
    )
    actual = ftkit.load_model(tmp_path / "avx2.bin")
    np.testing.assert_allclose(actual.get_input_matrix(), expected.get_input_matrix(), atol=1e-4)


@needs_avx2
def test_a_cpu_without_f16c_predicts_the_same(classifier, classifier_path):
    code = f"import ftkit; print(ftkit.load_model({str(classifier_path)!r}).predict('a b')[1][0])"
    actual = float(run_on_cpu("generic", [sys.executable, "-c", code]))
    assert actual == pytest.approx(classifier.predict("a b")[1][0], abs=1e-5)


def test_kernels_compile_for_arm():
    code = """
import llvmlite.binding as llvm
from ftkit.kernels.native import target
llvm.initialize_all_targets(); llvm.initialize_all_asmprinters()
target.TRIPLE, target.CPU = "aarch64-unknown-linux-gnu", "neoverse-n1"
from ftkit.kernels.training.skipgram import train_skipgram
from ftkit.kernels.predict import predict_one
from ftkit.kernels.native.compiler import compile_kernel
for kernel in train_skipgram, predict_one:
    print(compile_kernel(kernel.function)[18])
"""
    machines = run_on_cpu("generic", [sys.executable, "-c", code]).split()
    assert machines == [str(ELF_MACHINE_AARCH64)] * 2
