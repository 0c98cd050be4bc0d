def test_has_what_debian_users_expect(sandbox):
    programs = (
        "fusermount3 gcc gpg jq make nano npm npx patch rg rsync ssh tmux vi wget xz zip zstd"
    )
    sandbox.commands.run(f"for program in {programs}; do type $program || exit; done")
    sandbox.commands.run("adduser --disabled-password --gecos '' other", user="root")
    assert sandbox.commands.run("pwd", user="other").stdout == "/home/other\n"


def test_plots_chinese_japanese_and_korean(sandbox):
    # matplotlib warns of each character that it has no glyph for.
    cell = sandbox.run_code("""
import matplotlib.pyplot as plt
plt.bar(['简体', '繁體', 'ひらがな', '한국어'], [1, 2, 3, 4])
plt.title('销售额', weight='bold');""")
    assert (cell.error, cell.logs.stderr) == (None, [])
    assert cell.results[0].png
