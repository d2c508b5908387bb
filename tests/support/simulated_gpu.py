"""A `cuda` device that is backed by CPU memory and raises where CUDA does.

Its tensors carry torch's CUDA dispatch keys, so every `is_cuda` branch and CUDA's autocast rules apply. The arithmetic
is the CPU's, so it says nothing about rounding, races between threads, or speed.
"""

import contextlib
import contextvars
import functools
import types
import warnings

import pytest
import torch
from torch.utils import backend_registration
from torch.utils._mode_utils import no_dispatch

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)
NAME = "Simulated GPU"
MEMORY_BYTES = 24 * 2**30

INDEXING_OPS = {"index", "index_put", "_index_put_impl"}  # their indices may be on the CPU
CPU_SCALAR_OPS = {  # they accept an operand of zero dimensions on the CPU
    *("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "pow", "minimum", "maximum"),
    *("eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "where", "fill", "masked_fill", "index_put"),
}
FLOAT_ONLY_OPS = {"mm", "bmm", "addmm", "baddbmm", "mv", "dot", "convolution", "avg_pool2d", "max_pool2d_with_indices"}
FULL_PRECISION_OPS = ("_linalg_", "linalg_cholesky", "linalg_inv", "linalg_lstsq", "linalg_qr", "_cdist_forward")
KERNEL_KEYS = (
    "CUDA",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)

in_backward_pass = contextvars.ContextVar("in_backward_pass", default=False)


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if in_backward_pass.get():
            return host
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    def __init__(self, host):
        pass

    def __repr__(self):
        return f"GpuTensor({self.host!r})"

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def numpy(self, *, force=False):
        if force:
            return self.host.numpy().copy()
        raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name, is_mutable = look_up_cuda_op(op)
        if not in_backward_pass.get():
            check_operands(op, args, kwargs)
        wrappers = {}

        def unwrap(value):
            if isinstance(value, GpuTensor):
                wrappers[id(value.host)] = value
                return value.host
            if isinstance(value, list | tuple):
                return [unwrap(item) for item in value]
            return torch.device("cpu") if isinstance(value, torch.device) else value

        def wrap(value):
            if isinstance(value, list | tuple):
                return type(value)(wrap(item) for item in value)
            return GpuTensor(value) if isinstance(value, torch.Tensor) else value

        result = op(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
        if is_mutable:
            for wrapper in wrappers.values():
                update_metadata(wrapper)
            if isinstance(result, torch.Tensor):
                return wrappers.get(id(result), result)
            return result and tuple(wrappers[id(item)] for item in result)
        if (kwargs.get("device") or DEVICE).type != "cuda":
            return result
        if "empty" in name:
            fill_with_garbage(result)
        return wrap(result)


def update_metadata(wrapper):
    """Follow an in-place change of shape, as `squeeze_` and `out=` make."""
    host = wrapper.host
    if wrapper.shape != host.shape or wrapper.stride() != host.stride():
        with no_dispatch():
            wrapper.data = GpuTensor(host)


def fill_with_garbage(host):
    """CUDA's allocator returns uninitialized memory, whereas a new CPU page is zero."""
    return host.fill_(torch.nan if host.is_floating_point() else 113)


@functools.cache
def look_up_cuda_op(op):
    """Its name without the suffix of an in-place variant, and whether it writes to an argument."""
    if not any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in KERNEL_KEYS):
        raise NotImplementedError(f"Could not run '{op}' with arguments from the 'CUDA' backend.")
    return op.overloadpacket.__name__.removesuffix("_"), op._schema.is_mutable


def check_operands(op, args, kwargs):
    name, is_mutable = look_up_cuda_op(op)
    if kwargs.get("generator") is not None and kwargs["generator"].device.type != "cuda":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if name == "copy":
        return
    operands = [args[0], *args[2:]] if name in INDEXING_OPS else [*args, *kwargs.values()]
    tensors = [
        item
        for operand in operands
        for item in (operand if isinstance(operand, list | tuple) else [operand])
        if isinstance(item, torch.Tensor)
    ]
    for index, tensor in enumerate(tensors):
        is_output = index == 0 and is_mutable
        if not tensor.is_cuda and (tensor.dim() or is_output or name not in CPU_SCALAR_OPS):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {DEVICE} and cpu in {op}")
    if name == "_upsample_bilinear2d_aa" and min(args[0].shape[2] / args[1][0], args[0].shape[3] / args[1][1]) > 94:
        raise RuntimeError("Too much shared memory required. Please reduce the scale factor.")
    dtype = tensors[0].dtype
    if (name in FLOAT_ONLY_OPS and not dtype.is_floating_point) or (
        name.startswith(FULL_PRECISION_OPS) and dtype.itemsize < 4
    ):
        raise RuntimeError(f"\"{name}_cuda\" not implemented for '{dtype}'")


def compute_attention(query, key, value, attn_mask=None, *args, **kwargs):
    """torch asks the driver which fused kernel to use, before it dispatches to a tensor subclass."""
    tensors = [query, key, value, attn_mask]
    check_operands(aten.scaled_dot_product_attention.default, tensors, {})
    on_cpu = [tensor if tensor is None else tensor.cpu() for tensor in tensors]
    return aten.scaled_dot_product_attention(*on_cpu, *args, **kwargs).to(DEVICE)


def run_backward(outputs, output_gradients, *args, **kwargs):
    """Autograd needs real streams for CUDA gradients, so they flow as CPU tensors and are wrapped at the end."""
    if not outputs[0].is_cuda:
        return torch.autograd.graph._engine_run_backward(outputs, output_gradients, *args, **kwargs)
    leaves = find_leaves(outputs)
    token = in_backward_pass.set(True)
    try:
        host_gradients = tuple(gradient.cpu() for gradient in output_gradients)
        gradients = torch.autograd.graph._engine_run_backward(outputs, host_gradients, *args, **kwargs)
    finally:
        in_backward_pass.reset(token)
    for leaf in leaves:
        if leaf.grad is not None:
            leaf.grad = leaf.grad.to(leaf.device)
    return gradients and tuple(gradient.to(DEVICE) for gradient in gradients)


def find_leaves(outputs):
    nodes = set()
    pending = [output.grad_fn for output in outputs]
    while pending:
        if (node := pending.pop()) and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return [node.variable for node in nodes if hasattr(node, "variable")]


def run_kernel_on_cpu(kernel_body, item_count, threads_per_block, arguments, device):
    """Replaces `kernel_cuda.run_kernel`: one CPU thread does the work of the whole grid."""
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if not all(tensor.is_cuda for tensor in tensors):
        raise TypeError(f"{kernel_body.__name__} got a tensor that doesn't implement the cuda array interface.")
    if any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError("Can't get __cuda_array_interface__ on Variable that requires grad.")
    arrays = [argument.host.numpy() if isinstance(argument, GpuTensor) else argument for argument in arguments]
    if "sync_threads" in kernel_body.__code__.co_names:
        arrays[0] = 1  # a kernel with a barrier takes its thread count per block first
    kernel_body.__globals__[kernel_body.__name__].cpu_function(0, 1, *arrays)


def get_cuda_functions():
    """Replacements for the functions of `torch.cuda` that ask the driver."""
    properties = types.SimpleNamespace(name=NAME, major=8, minor=6, total_memory=MEMORY_BYTES)
    results = {
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("current_device", "memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("_lazy_init", "empty_cache", "manual_seed_all", "set_device", "synchronize"), None),
        "device_count": 1,
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
        "mem_get_info": (MEMORY_BYTES, MEMORY_BYTES),
    }
    functions = {name: lambda *_, result=result, **__: result for name, result in results.items()}
    return functions | {name: getattr(torch.cpu, name) for name in ("Event", "Stream", "current_stream", "stream")}


@functools.cache
def detach_driver():
    """Stop torch's device guards and autograd from calling the missing driver. This lasts until the process ends.

    Autograd tracks the streams of one accelerator only, and a registered `privateuse1` backend takes precedence.
    """
    torch._C._ensureCUDADeviceGuardSet()
    backend = backend_registration._DummyBackendModule()
    backend.is_available = lambda: False
    backend_registration._setup_privateuseone_for_python_backend("absent", backend)


@contextlib.contextmanager
def simulate_gpu():
    """Make `cuda:0` available to the calling thread."""
    from burnish.compute import kernel_cuda

    def allocate(size, stride=None, *, dtype=None, memory_format=None, **_):
        if stride is None:
            return GpuTensor(fill_with_garbage(torch.empty(size, dtype=dtype, memory_format=memory_format)))
        return GpuTensor(fill_with_garbage(torch.empty_strided(size, stride, dtype=dtype)))

    detach_driver()
    with (
        pytest.MonkeyPatch.context() as patch,
        torch.library._scoped_library("aten", "IMPL") as library,
        torch.backends.cudnn.flags(enabled=False),
        torch.autograd.set_multithreading_enabled(False),
    ):
        with warnings.catch_warnings(action="ignore"):  # about replacing torch's own kernels
            library.impl("empty.memory_format", allocate, "CUDA", allow_override=True)
            library.impl("empty_strided", allocate, "CUDA", allow_override=True)
            library.impl("scaled_dot_product_attention", compute_attention, "AutogradCUDA")
        for name, function in get_cuda_functions().items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: torch.device("cuda"))
        patch.setattr(torch.autograd, "_engine_run_backward", run_backward)
        patch.setattr(kernel_cuda, "run_kernel", run_kernel_on_cpu)
        patch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)  # `.data =` keeps the old class
        torch._C._set_only_lift_cpu_tensors(True)
        try:
            yield DEVICE
        finally:
            torch._C._set_only_lift_cpu_tensors(False)
