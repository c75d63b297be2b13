import pytest

from xbench.cases.selection import Selection, select
from xbench.errors import UsageError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", op="rmsnorm", **flags):
        (path := tmp_path / "shapes.csv").write_bytes(text.encode(encoding))
        return select(Selection(op=op, shapes_file=path, **flags))[0]

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("batch,seq,hidden\n2,64,4096\n1,1,768", "utf-8"),
        (
            "Batch Size;Seq Len;Hidden;Notiz\r\n2;64;4.096;größer\r\n1;1;768,00;\r\n;;;\r\n",
            "cp1252",
        ),
        ('sep=,\nOur shapes,,\n\nhidden,seq,batch\n"4,096",64.0,2\n768, 1 ,1\n', "utf-8-sig"),
        ("B\tS\tH\r2\t64\t4\xa0096\r# decode\r1\t1\t768\r", "utf-16"),
        ('name,shape\nprefill,"(2, 64, 4096)"\ndecode,1 × 1 × 768\n', "utf-8"),
        ('shape\n"torch.Size([2, 64, 4096])"\nshape\n1x1x768\n', "utf-8"),
        ("2x64x4096\n1x1x768\n", "utf-8"),
    ],
)
def test_shapes_as_spreadsheets_save_them(read, text, encoding):
    assert [case.shape for case in read(text, encoding)] == [(2, 64, 4096), (1, 1, 768)]


@pytest.mark.parametrize(
    ("text", "flags", "shapes"),
    [
        ("hidden\n8\n16\n", {"num_tokens": [1, 2]}, [(1, 8), (2, 8), (1, 16), (2, 16)]),
        ("hidden\n8\n", {"batch": [2], "seq": [3]}, [(2, 3, 8)]),
        ("seq,hidden\n3,8\n", {"batch": [2]}, [(2, 3, 8)]),
        ("tokens\n3\n", {"hidden": [8]}, [(3, 8)]),
        ("tokens,hidden\n,8\n2,16\n", {"num_tokens": [2]}, [(2, 8), (2, 16)]),
    ],
)
def test_flags_give_the_sizes_that_the_file_leaves_out(read, capsys, text, flags, shapes):
    assert [case.shape for case in read(text, **flags)] == shapes
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("tokens,hidden,heads\n4,8,2\n2,8,2", "columns that are not used: 'heads'"),
        ("tokens,hidden,\n4,8,2\n2,8,2", "not used: number 3, with no name"),
        ("shape,hidden\n4x8,16\n2x8,16", "not used: 'hidden'"),
        ("tokens,hidden,width\n4,8,1\n2,8,1", "not used: 'width'"),
        ("tokens,H\n4,8\n2,8", "reads the column 'H' as hidden"),
        ("Ours\n\ntokens,hidden\n4,8\n2,8", "line 1: skipped, above the header"),
        ("tokens,hidden\n4,8\n#3,8\n2,8", "line 3: skipped as a comment"),
        ("tokens,hidden\n4,8\n2,8\nExported today,", "line 4: skipped as text"),
        ("name,tokens,hidden\na,4,8\nb,2,8\nTotal,6,16", "line 4: skipped as a total"),
        ("name,tokens,hidden\nmean,4,8\nb,2,8\nAverage:,3,8", "line 4: skipped as a total"),
        ("tokens,hidden\n4,8\n2,8\n4,8", "line 4: the same as an earlier row"),
        ('tokens,hidden,note\n4,8,"a\n3,8,b"\n2,8,', "line 2: a quoted cell goes on"),
        ("```\ntokens,hidden\n4,8\n2,8\n```", "line 5: skipped as text"),
        ("tokens,hidden,eps\n4,8,1e-5\n2,8,", "line 3: no eps, so 1e-06 is assumed"),
        ("tokens,hidden,dtype\n4,8,bf16\n2,8,", "line 3: no dtype, so float16 is assumed"),
    ],
)
def test_what_is_passed_over_or_guessed_is_named(read, capsys, text, warning):
    assert [case.shape for case in read(text)] == [(4, 8), (2, 8)]
    assert warning in capsys.readouterr().err


def test_rows_that_the_flags_leave_out_are_counted(read, capsys):
    assert len(read("tokens,hidden\n4,8\n2,8\n2,16\n", hidden=[8])) == 2
    assert "leave out 1 of its 3 cases" in capsys.readouterr().err


def test_a_row_gives_its_own_op_dtype_and_parameters_and_flags_fill_in(read):
    text = "op;tokens;hidden;dtype;residual;eps\nLayerNorm;4;8;BF16;WAHR;1,00E-03\nrmsnorm;2;8;;;\n"
    first, second = read(text, op=None, dtypes=["bfloat16"])
    assert (str(first), first.params["residual"], first.params["eps"]) == (
        "layernorm 4×8 bfloat16",
        True,
        1e-3,
    )
    assert (str(second), second.params["residual"]) == ("rmsnorm 2×8 bfloat16", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2,64,256\n", "no header that names a shape"),
        ("tokens,hidden\n", "no shapes under its header"),
        ("tokens,hidden\n4,8\n,8\n", "line 3: its tokens is empty"),
        ("tokens,hidden\n4,4,096\n", "line 2: it has more cells than the header"),
        ("tokens,hidden\n4,1.000\n", "line 2: '1.000' may be 1 or 1000"),
        ("tokens,hidden\n4,8.5\n", "line 2: '8.5' is not a size"),
        ("tokens,hidden\n4,1.31E+05\n", "may have lost digits"),
        ("tokens,hidden,dtype\n4,8,fp8\n", "line 2: unknown dtype 'fp8'"),
        ("tokens,hidden,cols\n4,8,8\n", "both give hidden"),
        ("op,tokens,hidden\nevil.py,4,8\n", "cannot run a file"),
        ('tokens,hidden,note\n4,8,"big\n5,8,\n6,8,\n', "line 2: a quote .* is never closed"),
        ('tokens,hidden,note\n1,8,\n4,8,"a\n5,8,\n6,8,"b\n', "line 3: a quote"),
        ('"Our shapes\ntokens;hidden\n4;8\n', "line 1: a quote"),
        ("hidden\n8\n", "add --num-tokens"),
        ('shape\n"(2, 4,096)"\n', "line 2: .* has a thousands separator"),
        ("PK\x03\x04", "is a workbook"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(read, text, message):
    with pytest.raises(UsageError, match=f"shapes.csv.*{message}"):
        read(text)


@pytest.mark.parametrize("cell", ["6144", '"6,144"', "6.144", "6\xa0144", '"6,144.00"'])
def test_a_whole_parameter_may_have_thousands_and_another_decimals(read, cell):
    (case,) = read(f"tokens,hidden,row_stride,weight_offset\n4,8,{cell},1.125")
    assert (case.params["row_stride"], case.params["weight_offset"]) == (6144, 1.125)


def test_a_whole_parameter_that_could_be_two_numbers_is_refused(read):
    with pytest.raises(UsageError, match="may be 8 or 8000"):
        read('tokens,hidden,row_stride\n4,8,"8,000"')
