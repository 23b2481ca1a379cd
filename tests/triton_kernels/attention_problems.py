"""Problems that reach each branch of the attention kernel."""

from torch_npu._kernels.attention import Attention, Span


def problems(make):
    # Decoding from a paged cache, with a sequence long enough to be split, and one without keys.
    spans = [Span(batch, 0, 1, 0, keys) for batch, keys in enumerate([300, 0, 9])]
    table = make.permutation(3 * 43).view(3, 43)
    cache = make(3 * 43, 7, 2, 24)
    yield Attention(make(3, 1, 6, 24), cache, make(3 * 43, 7, 2, 5), spans, 0.2, table)

    # Latent attention over packed queries, of which the last is in no sequence.
    spans = [Span(0, 0, 2, 3, 20, high=18), Span(0, 2, 1, 0, 5, high=4)]
    ropes = make(1, 4, 3, 8), make(3 * 43, 7, 1, 8)
    latent = cache[:, :, :1]
    yield Attention(make(1, 4, 3, 24), latent, latent, spans, 0.2, table[:2], *ropes)

    # A padded batch with several tiles of rows, windows, a prefix and queries that see nothing.
    spans = [Span(0, 1, 70, 0, 75, low=-3, high=2), Span(1, 0, 9, 2, 6, high=-3)]
    spans.append(Span(2, 0, 5, 0, 70, low=66, high=67, prefix=2))
    query, key = make(3, 5, 71, 1).permute(0, 2, 3, 1), make(3, 75, 1, 5)
    yield Attention(query, key, make(3, 75, 1, 5), spans, 0.4)
