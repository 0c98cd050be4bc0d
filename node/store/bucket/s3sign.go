package bucket

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// A portableSigner leaves Accept-Encoding out of the signature, since Google's front end and
// other proxies change that header on the way.
type portableSigner struct{ s3.HTTPSignerV4 }

func (s portableSigner) SignHTTP(ctx context.Context, credentials aws.Credentials, r *http.Request,
	payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions),
) error {
	const name = "Accept-Encoding"
	if encoding := r.Header.Get(name); encoding != "" {
		r.Header.Del(name)
		defer r.Header.Set(name, encoding)
	}
	return s.HTTPSignerV4.SignHTTP(ctx, credentials, r, payloadHash, service, region, at, options...)
}
