"""Each `model_type`'s norm, from the models of transformers 5.27.

A config's key for eps often names the wrong norm: `t5` has `layer_norm_epsilon` and is RMSNorm,
and `phimoe` has `rms_norm_eps` and is LayerNorm.
"""

_RMSNORM = """
    apertus arcee aria_text bamba bitnet chameleon clvp_encoder cpmant deepseek_v2 deepseek_v3
    deepseek_v32 ernie4_5 ernie4_5_moe exaone exaone4 falcon_h1 falcon_mamba gemma gemma2
    gemma3_text gemma3n_text gemma4_text glm glm4 glm4_moe gpt_oss granite granitemoe
    granitemoehybrid imagegpt jamba lfm2 lfm3 llama llama4_text longt5 mamba mamba2 minimax
    minimax_m2 ministral3 mistral mixtral mllama_text_model mt5 nemotron_h olmo2 olmo3 olmoe phi3
    pix2struct pix2struct_text_model pop2piano qwen qwen2 qwen2_5_vl_text qwen2_moe qwen2_vl_text
    qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl_moe_text qwen3_vl_text
    recurrent_gemma seed_oss smollm3 switch_transformers t5 udop umt5 xlstm zamba zamba2
"""
_LAYERNORM = """
    albert bert bloom camembert codegen cohere cohere2 deberta deberta-v2 electra falcon gpt2
    gpt_bigcode gpt_neo gpt_neox gptj hunyuan_vl_vision hy_v4_vl_vision longformer modernbert
    modernbert-decoder mpnet nemotron persimmon phi phimoe roberta rwkv stablelm starcoder2
    xlm-roberta xlnet
"""
# LayerNorm with PyTorch's default eps, whatever the config says.
_DEFAULT_LAYERNORM = """
    bart bigbird_pegasus biogpt blenderbot blenderbot-small dbrx fsmt led m2m_100 marian mbart mvp
    nllb-moe olmo opt pegasus pegasus_x perceiver plbart prophetnet trocr whisper xglm
"""

ONE_PLUS_WEIGHT = """
    gemma gemma2 gemma3_text qwen3_5_moe_text qwen3_5_text qwen3_next recurrent_gemma
""".split()  # noqa: SIM905
FIXED_EPS = {"distilbert": 1e-12} | dict.fromkeys(_DEFAULT_LAYERNORM.split(), 1e-5)
NORMS = dict.fromkeys(_RMSNORM.split(), "rmsnorm") | dict.fromkeys(
    [*_LAYERNORM.split(), *FIXED_EPS], "layernorm"
)
