"""Our declarations of NVML against NVIDIA's own header, as assertions for the compiler."""

import os
import re
import subprocess
from pathlib import Path

from tests.e2e.support import ROOT, require

CONSTANTS = {
    "kSuccess": "NVML_SUCCESS",
    "kInvalidArgument": "NVML_ERROR_INVALID_ARGUMENT",
    "kNotSupported": "NVML_ERROR_NOT_SUPPORTED",
    "kNoPermission": "NVML_ERROR_NO_PERMISSION",
    "kNotFound": "NVML_ERROR_NOT_FOUND",
    "kInsufficientSize": "NVML_ERROR_INSUFFICIENT_SIZE",
    "kTimeout": "NVML_ERROR_TIMEOUT",
    "kFunctionNotFound": "NVML_ERROR_FUNCTION_NOT_FOUND",
    "kGpuIsLost": "NVML_ERROR_GPU_IS_LOST",
    "kEnabled": "NVML_FEATURE_ENABLED",
    "kSmClock": "NVML_CLOCK_SM",
    "kDieTemperature": "NVML_TEMPERATURE_GPU",
    "kComputeState": "NVML_PSTATE_2",
    "kPassThrough": "NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH",
    "kVirtualGpu": "NVML_GPU_VIRTUALIZATION_MODE_VGPU",
    "kCorrected": "NVML_MEMORY_ERROR_TYPE_CORRECTED",
    "kUncorrected": "NVML_MEMORY_ERROR_TYPE_UNCORRECTED",
    "kSinceDriverLoad": "NVML_VOLATILE_ECC",
    "kRetiredForSingleBits": "NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS",
    "kRetiredForDoubleBit": "NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR",
    "kXidEvent": "nvmlEventTypeXidCriticalError",
    "kMostLinks": "NVML_NVLINK_MAX_LINKS",
    "kLinkToSwitch": "NVML_NVLINK_DEVICE_TYPE_SWITCH",
    "kLinkReplays": "NVML_NVLINK_ERROR_DL_REPLAY",
    "kLinkRecoveries": "NVML_NVLINK_ERROR_DL_RECOVERY",
    "kLinkFlitErrors": "NVML_NVLINK_ERROR_DL_CRC_FLIT",
    "kLinkDataErrors": "NVML_NVLINK_ERROR_DL_CRC_DATA",
    "kFieldLinkReplays": "NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY",
    "kFieldLinkRecoveries": "NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY",
    "kFieldLinkCrcErrors": "NVML_FI_DEV_NVLINK_ERROR_DL_CRC",
    "kFieldLink5BadPackets": "NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS",
    "kFieldLink5Recoveries": "NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS",
    "kUnsignedInt": "NVML_VALUE_TYPE_UNSIGNED_INT",
}
# NVIDIA's name of each struct, and its fields as OURS=THEIRS, or one name where both agree.
STRUCTS = {
    "Memory": "nvmlMemory_t total free used",
    "Utilization": "nvmlUtilization_t gpu memory",
    "ProcessInfo": "nvmlProcessInfo_t pid memory=usedGpuMemory gpu_instance=gpuInstanceId "
    "compute_instance=computeInstanceId",
    "ProcessSample": "nvmlProcessUtilizationSample_t pid microseconds=timeStamp sm=smUtil "
    "memory=memUtil encoder=encUtil decoder=decUtil",
    "PciInfo": "nvmlPciInfo_t legacy_bus_id=busIdLegacy domain bus device device_id=pciDeviceId "
    "subsystem_id=pciSubSystemId bus_id=busId",
    "ChipToChip": "nvmlC2cModeInfo_v1_t enabled=isC2cEnabled",
    "Event": "nvmlEventData_t device type=eventType data=eventData gpu_instance=gpuInstanceId "
    "compute_instance=computeInstanceId",
    "FieldValue": "nvmlFieldValue_t field=fieldId scope=scopeId microseconds=timestamp "
    "latency=latencyUsec type=valueType status=nvmlReturn value=value.ullVal",
}
# Ours<T> is NVIDIA's type as we write it: an enum as int, and a handle as void*.
PROLOGUE = """
#include <cstddef>
#include <type_traits>
#include <nvml.h>
namespace abi = trainbench::telemetry::nvml_abi;
template <typename T> struct Map {
  using type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <typename T> using Ours = typename Map<T>::type;
template <typename T> struct Map<T*> { using type = Ours<T>*; };
template <typename R, typename... P> struct Map<R(P...)> { using type = Ours<R>(Ours<P>...); };
template <> struct Map<nvmlDevice_t> { using type = void*; };
template <> struct Map<nvmlEventSet_t> { using type = void*; };
"""


def assertions(header):
    """Whatever the header declares and the tables lack raises KeyError."""
    for ours in re.findall(r"^struct (\w+)", header, re.M):
        theirs, *fields = STRUCTS[ours].split()
        yield f"template <> struct Map<{theirs}> {{ using type = abi::{ours}; }};"
        yield f"static_assert(sizeof(abi::{ours}) == sizeof({theirs}));"
        for names in (field.split("=") for field in fields):
            mine, other = names[0], names[-1]
            yield f"static_assert(offsetof(abi::{ours}, {mine}) == offsetof({theirs}, {other}));"
            yield same_type(f"abi::{ours}().{mine}", f"{theirs}().{other}")
    for ours in re.findall(r"constexpr .* (\w+) =", header):
        yield f"static_assert(abi::{ours} == {CONSTANTS[ours]});"
    for function in re.findall(r" (nvml\w+)\(", header):
        yield same_type(f"abi::{function}", f"::{function}")


def same_type(ours, theirs):
    return f"static_assert(std::is_same_v<decltype({ours}), Ours<decltype({theirs})>>);"


def complaints(header):
    prefix = Path(os.environ.get("TRAINBENCH_NVML_HEADER", "/nowhere"))
    found = list(prefix.glob("targets/*/include/nvml.h"))
    require(found, "deploy/environment-nvml.yml, as `./tasks test` does")
    # Without this, the header would rename some functions to their latest versions.
    options = ["-DNVML_NO_UNVERSIONED_FUNC_DEFS", "-std=c++20", "-fsyntax-only", "-w", "-xc++", "-"]
    done = subprocess.run(
        [os.environ.get("CXX", "c++"), f"-I{found[0].parent}", *options],
        input="\n".join([header, PROLOGUE, *assertions(header)]),
        capture_output=True,
        text=True,
        check=False,
    )
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


def test_our_declarations_are_nvidias():
    header = (ROOT / "agent/telemetry/nvml/abi.h").read_text()
    assert complaints(header) == ""

    mistakes = {
        "kTimeout = 10": "kTimeout = 11",
        "int type, status;": "int status, type;",  # Each of the two fields is out of place.
        "ReplayCounter(void* device, unsigned*": "ReplayCounter(void* device, unsigned long*",
    }
    for right, wrong in mistakes.items():
        header = header.replace(right, wrong)
    assert complaints(header).count("static assertion failed") == 4
