package mask

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"
)

func maskerOf(values ...string) *Masker {
	var s Set
	s.Add(values...)
	return s.Masker()
}

func TestSecretsAreMaskedInTheirCommonForms(t *testing.T) {
	long := strings.Repeat("0123456789", 9) + "end"
	m := maskerOf("hunter2", "hunter22x", `Q"uo te&\d`, long, "first line\nsecond line\n", "Bearer abcdefgh",
		"postgres://me:s3cr3t@db/app", "abc", "")
	for text, want := range map[string]string{
		"no abc here":                     "no abc here",
		"a hunter2 b hunter22x c":         "a [redacted] b [redacted] c",
		"hunter22 hunter1":                "[redacted]2 hunter1",
		"hunter2hunter2":                  "[redacted]",
		`"Q\"uo te&\\d" Q%22uo+te%26%5Cd`: `"[redacted]" [redacted]`,
		"<" + long + ">":                  "<[redacted]>",
		"first line\r\nsecond line\r\n":   "[redacted]\r\n[redacted]\r\n",
		"token=abcdefgh, s3cr3t":          "token=[redacted], [redacted]",
		"x \xff":                          "x \uFFFD",

		base64.StdEncoding.EncodeToString([]byte("hunter22x\n")): "[redacted]Cg==",
		"eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln-_ x":          "[redacted] x",
		"e2b_" + strings.Repeat("ab", 20) + " e2b_code":          "[redacted] e2b_code",
	} {
		if got := m.String(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestASecretIsMaskedOnBothSidesOfACut(t *testing.T) {
	const secret = "QWERTYUIOPASDFGHJKLZXCVBNM0123456789MNBVCXZLKJHGFDSAPOIUYTREWQ9876543210QAZ"
	m := maskerOf(secret)
	for i := range len(secret) {
		shown := m.Part("<"+secret[:i], Cuts{End: true}) + m.Part(secret[i:]+">", Cuts{Start: true})
		if rest := strings.ReplaceAll(shown, "[redacted]", ""); len(rest) > len("<>")+2*(minPart-1) {
			t.Errorf("cut at %d: %q", i, shown)
		}
	}
	if got := m.String("QWERT"); got != "QWERT" {
		t.Errorf("a text that was not cut became %q", got)
	}
}

func TestOrdinaryVariablesAreNotSecrets(t *testing.T) {
	got := InVariables(map[string]string{
		"DEBUG": "1", "MODE": "fast", "NODE_ENV": "production", "MAX_TOKENS": "4096", "LANG": "en_US.UTF-8",
		"PATH": "/usr/bin:/bin", "OUT": "/home/user/out", "TOKENIZERS_PARALLELISM": "false", "EMPTY_KEY": "",

		"DB_PASSWORD": "abcd", "PIN": "123456", "ANYTHING": " 12345678\n", "API_KEY": "/x9+base64",
	})
	slices.Sort(got)
	if want := []string{"/x9+base64", "123456", "12345678", "abcd"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTrimKeepsTheSecretsInUse(t *testing.T) {
	var s Set
	s.Add("forgotten", "still in use")
	for i := range maxValues - 1 {
		s.Add(strings.Repeat("x", 4) + string(rune('\u4e00'+i)))
	}
	s.Add("still in use")
	s.Trim()
	if got := s.Masker().String("forgotten, still in use"); got != "forgotten, [redacted]" {
		t.Errorf("got %q", got)
	}
}
