"""The layers of the vision transformer."""

import paddle
from paddle import nn
from paddle.nn import functional as F

from .stack import LayerScale, drop_rates, dropped

# Paddle 2.6's fused attention has no kernel for float32 or for the CPU, and does not fall back.
_FUSED = not paddle.__version__.startswith("2.")


class Embedding(nn.Layer):
    """Pixels to tokens. Pretrained positions are resized to `grid` once, as they are loaded."""

    def __init__(self, grid: tuple[int, int], width: int, patch_size: int) -> None:
        super().__init__()
        small = nn.initializer.Normal(std=0.02)
        tokens = 1 + grid[0] * grid[1]
        self.cls_token = self.create_parameter([1, 1, width], default_initializer=small)
        self.pos_embed = self.create_parameter([1, tokens, width], default_initializer=small)
        self.patches = nn.Conv2D(3, width, patch_size, patch_size)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        patches = self.patches(images).flatten(2).transpose([0, 2, 1])
        # Broadcasting, unlike `expand`, needs no batch size, so an exported model takes any.
        first = paddle.zeros_like(patches[:, :1]) + self.cls_token.astype(patches.dtype)
        return paddle.concat([first, patches], axis=1).astype("float32") + self.pos_embed


class Attention(nn.Layer):
    def __init__(self, width: int, heads: int, qkv_bias: bool) -> None:
        super().__init__()
        self._heads, self._head_width = heads, width // heads
        self.qkv = nn.Linear(width, 3 * width, bias_attr=None if qkv_bias else False)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        stacked = self.qkv(tokens).reshape([0, 0, 3 * self._heads, self._head_width])
        query, key, value = paddle.split(stacked, 3, axis=2)  # [images, tokens, heads, head width]
        # The fused call cannot be traced, and an export needs operators that every runtime has.
        # Paddle's fused float32 kernel is not built for the newest GPUs.
        if _FUSED and paddle.in_dynamic_mode() and not _is_gpu_float32(query):
            mixed = F.scaled_dot_product_attention(query, key, value, training=self.training)
        else:
            query = query.transpose([0, 2, 1, 3]) * self._head_width**-0.5
            shares = F.softmax(paddle.matmul(query, key.transpose([0, 2, 3, 1])))
            mixed = paddle.matmul(shares, value.transpose([0, 2, 1, 3])).transpose([0, 2, 1, 3])
        return self.proj(mixed.reshape([0, 0, self._heads * self._head_width]))


def _is_gpu_float32(tensor: paddle.Tensor) -> bool:
    return bool(not tensor.place.is_cpu_place() and tensor.dtype == paddle.float32)


class Block(nn.Layer):
    def __init__(
        self, attention: nn.Layer, hidden: int, layer_scale: bool, eps: float, drop_path: float
    ) -> None:
        super().__init__()
        width = attention.proj.weight.shape[0]
        self._drop_path = drop_path
        self.norm1, self.attn = nn.LayerNorm(width, eps), attention
        self.ls1 = LayerScale(width) if layer_scale else nn.Identity()
        self.norm2 = nn.LayerNorm(width, eps)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.ls2 = LayerScale(width) if layer_scale else nn.Identity()

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        rate = self._drop_path if self.training else 0
        tokens = tokens + dropped(self.ls1(self.attn(self.norm1(tokens))), rate)
        return tokens + dropped(self.ls2(self.fc2(F.gelu(self.fc1(self.norm2(tokens))))), rate)


class ViT(nn.Layer):
    def __init__(
        self,
        size: tuple[int, int],
        *,
        width: int,
        depth: int,
        heads: int,
        patch_size: int,
        mlp_ratio: float,
        qkv_bias: bool,
        layer_scale: bool,
        norm_eps: float,
        pool: str,
        drop_path: float,
        embedding: type[Embedding] = Embedding,
    ) -> None:
        """Of the tokens from `embedding`, the class's is the first, and the patches' the last."""
        super().__init__()
        self._pool = pool
        self._grid = (size[0] // patch_size, size[1] // patch_size)
        self._quarters = {-(-depth * quarter // 4) for quarter in (1, 2, 3, 4)}
        self.embed = embedding(self._grid, width, patch_size)
        hidden = round(width * mlp_ratio)
        self.blocks = nn.Sequential(
            *(
                Block(Attention(width, heads, qkv_bias), hidden, layer_scale, norm_eps, p)
                for p in drop_rates(drop_path, depth)
            )
        )
        self.norm = nn.LayerNorm(width, norm_eps)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        tokens = self.blocks(self.embed(images))
        return self.norm(tokens[:, 0] if self._pool == "token" else self._patches(tokens).mean(1))

    def _patches(self, tokens: paddle.Tensor) -> paddle.Tensor:
        return tokens[:, -self._grid[0] * self._grid[1] :]

    def features_by_depth(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        """The class token and the mean patch token, after each quarter of the blocks."""
        tokens, features = self.embed(images), []
        for index in range(len(self.blocks)):
            tokens = self.blocks[index](tokens)
            if index + 1 in self._quarters:
                features += self._summaries(tokens)
        return features

    def _summaries(self, tokens: paddle.Tensor) -> list[paddle.Tensor]:
        """The one that `pool` chooses comes last."""
        first, patches = self.norm(tokens[:, 0]), self._patches(tokens)
        if self._pool == "token":
            return [self.norm(patches).mean(axis=1), first]
        return [first, self.norm(patches.mean(axis=1))]
