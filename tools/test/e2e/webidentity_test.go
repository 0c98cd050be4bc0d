//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

const stsAudience = "sts.amazonaws.com"

// userCache is read before TestMain gives the tests a cache of their own.
var userCache, _ = os.UserCacheDir()

// A mockSTS trusts one issuer. The access key that it gives is the ID of the token's sandbox.
type mockSTS struct{ issuer string }

func (s mockSTS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sandbox, err := s.verify(r)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>%s</Message></Error></ErrorResponse>",
			html.EscapeString(err.Error()))
		return
	}
	fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
		<AccessKeyId>%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
		<SessionToken>t</SessionToken><Expiration>%s</Expiration>
		</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
		sandbox, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}

func (s mockSTS) verify(r *http.Request) (sandboxID string, _ error) {
	if r.PostFormValue("Action") != "AssumeRoleWithWebIdentity" {
		return "", errors.New("an unknown action")
	}
	token, err := jwt.ParseSigned(r.PostFormValue("WebIdentityToken"), []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return "", err
	}
	var discovery struct {
		Keys string `json:"jwks_uri"`
	}
	if err := fetchPublic(s.issuer+"/.well-known/openid-configuration", &discovery); err != nil {
		return "", err
	}
	var keys jose.JSONWebKeySet
	if err := fetchPublic(discovery.Keys, &keys); err != nil {
		return "", err
	}
	var standard jwt.Claims
	var own struct {
		SandboxID string `json:"sandbox_id"`
	}
	if err := token.Claims(keys, &standard, &own); err != nil {
		return "", err
	}
	return own.SandboxID, standard.Validate(jwt.Expected{Issuer: s.issuer, AnyAudience: jwt.Audience{stsAudience}})
}

func fetchPublic(url string, into any) error {
	resp, err := (&http.Client{Timeout: waitLimit}).Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(resp.Body).Decode(into)
}

func testWebIdentity(w online) {
	goCache := cmp.Or(os.Getenv("GOCACHE"), filepath.Join(userCache, "go-build"))
	w.net.routes.Handle("POST sts.api.test/{$}", mockSTS{w.url()})
	login := filepath.Join(w.TempDir(), "awslogin")
	w.exec("env", "CGO_ENABLED=0", "GOCACHE="+goCache,
		"go", "build", "-trimpath", "-ldflags=-s -w", "-o", login, "./testdata/awslogin")
	program, err := os.ReadFile(login)
	w.check(err)

	opts := allowOnly("sts.api.test")
	opts.IAM.Tokens = map[string]api.IAMToken{
		"aws":    {Audience: stsAudience, TokenType: api.TokenJWTFile},
		"other":  {Audience: "somebody else", TokenType: api.TokenJWTFile},
		"hidden": {Audience: stsAudience, TokenType: api.TokenJWTSVID},
	}
	opts.Env = map[string]string{
		"AWS_WEB_IDENTITY_TOKEN_FILE": guestpb.TokensDir + "/aws", "AWS_ROLE_ARN": "arn:aws:iam::111122223333:role/agent",
		"AWS_REGION": "eu-central-1", "AWS_ENDPOINT_URL_STS": "https://sts.api.test", "AWS_EC2_METADATA_DISABLED": "true",
	}
	b := w.create(opts)
	w.equal(b.sh("ls -A $"+guestpb.TokensVariable), "aws\nother")
	w.check(b.WriteFile(w.Context(), "awslogin", program))
	w.equal(b.sh("chmod +x awslogin && ./awslogin"), b.SandboxID)
	w.contains(b.sh("AWS_WEB_IDENTITY_TOKEN_FILE=$SKERRY_TOKENS_DIR/other ./awslogin 2>&1"), "AccessDenied", "audience")

	fromNode := fmt.Sprint("http://", guestpb.TokensAddress, guestpb.TokensPath)
	w.lacks(b.get(fromNode), `"aws"`)
	given := b.get("-H '" + guestpb.TokensHeader + ": 1' " + fromNode)
	w.contains(given, `"aws"`)
	w.lacks(given, "hidden")

	child := b.fork(1)[0]
	w.equal(child.sh("./awslogin"), child.SandboxID)
	child.pause()
	child = child.resume()
	w.equal(child.sh("./awslogin"), child.SandboxID)

	// A clone has its source's tokens under its own ID, except for those that it defines anew.
	redefined := api.IAM{Tokens: map[string]api.IAMToken{"other": {Audience: "a third", TokenType: api.TokenJWTSVID}}}
	clone := w.create(options{Template: b.snapshot().SnapshotID, IAM: redefined})
	w.equal(clone.sh("ls -A $SKERRY_TOKENS_DIR; ./awslogin"), "aws\n"+clone.SandboxID)

	opts.IAM.Tokens["../up"] = opts.IAM.Tokens["aws"]
	_, err = w.client.Create(w.Context(), opts)
	w.refused(err, http.StatusBadRequest, "../up", "letters")
}
