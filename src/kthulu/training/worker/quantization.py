"""Has bitsandbytes quantise a mixture's experts too, each tensor as it is loaded.

transformers quantises only linear layers, and keeps a layer's experts in two plain tensors.
"""

from typing import Any

from bitsandbytes.functional import quantize_4bit
from bitsandbytes.nn.parametrize import replace_parameter_4bit_prequantized
from transformers import BitsAndBytesConfig
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.integrations.bitsandbytes import Bnb4bitQuantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.quantizers.quantizer_bnb_4bit import Bnb4BitHfQuantizer

_TENSORS = ("gate_up_proj", "down_proj")
_EXPERTS = tuple(f".experts.{name}" for name in _TENSORS)


def four_bits(dtype: Any) -> Any:
    """Returns the value for `quantization_config`."""
    AUTO_QUANTIZER_MAPPING["bitsandbytes_4bit"] = _Quantizer
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )


class _Quantizer(Bnb4BitHfQuantizer):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.expert_states: dict[str, Any] = {}

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        """The answer also sizes the memory that is reserved, and the spread over GPUs."""
        is_expert = param_name.endswith(_EXPERTS)
        return is_expert or bool(super().param_needs_quantization(model, param_name, **options))

    def get_weight_conversions(self) -> list[Any]:
        """Unpacks gpt-oss's MXFP4 first, for which transformers has no backward pass."""
        return [
            WeightConverter([f"{name}_blocks", f"{name}_scales"], name, [_UnpackMxfp4()])
            for name in _TENSORS
        ]

    def get_quantize_ops(self) -> Any:
        return _Quantize(self)

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        for path, state in self.expert_states.items():
            owner, _, name = path.rpartition(".")
            stored, device = state.as_dict(packed=True), model.get_parameter(path).device
            replace_parameter_4bit_prequantized(model.get_submodule(owner), name, stored, device)
        self.expert_states.clear()
        return super()._process_model_after_weight_loading(model, **options)


class _UnpackMxfp4(ConversionOps):  # type: ignore[misc]
    """Works in small pieces: transformers' own operation needs gigabytes for its indices."""

    def convert(
        self, input_dict: dict[str, Any], full_layer_name: str, model: Any, **_: Any
    ) -> dict[str, Any]:
        name, dtype = full_layer_name.rpartition(".")[2], model.get_parameter(full_layer_name).dtype
        [blocks], [scales] = input_dict[f"{name}_blocks"], input_dict[f"{name}_scales"]
        unpacked = convert_moe_packed_tensors(blocks, scales, dtype=dtype, rows_per_chunk=1 << 20)
        return {full_layer_name: unpacked}


class _Quantize(Bnb4bitQuantize):  # type: ignore[misc]
    def convert(self, input_dict: dict[str, Any], **options: Any) -> Any:
        [(path, value)] = input_dict.items()
        if not path.endswith(_EXPERTS):
            return super().convert(input_dict, **options)
        value = value[0] if isinstance(value, list) else value
        packed, self.hf_quantizer.expert_states[path] = quantize_4bit(
            value.detach(), compress_statistics=True, quant_type="nf4"
        )
        return {path: packed}
