package build

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// inputsVersion is raised by a release that makes another image of the same recipe.
const inputsVersion = 1

// makeImageIfChanged makes no image if the template's previous build had the same recipe and sources.
// That is what the cache of steps would come to, but needs none of the steps' changes or the layers.
func (j *build) makeImageIfChanged(image *directorypb.Image) error {
	if j.recipe.Context == nil { // a voter of release 33eca20 may be left, and could not read the outcome
		return j.makeImage(image)
	}
	j.outcome.Inputs = j.inputs()
	isSameRecipe := bytes.Equal(j.outcome.Inputs, j.recipe.PreviousInputs) && !skipsCache(j.recipe)
	if isSameRecipe && j.hasPreviousImage() && j.areCurrent(j.ctx, j.recipe.PreviousPulled) {
		for reference, digest := range j.recipe.PreviousPulled {
			j.notePulled(reference, digest)
		}
		j.log.note(levelInfo, "CACHED: nothing has changed since the template's last build, so its image stays")
		j.outcome.Unchanged = true
		j.outcome.Pulled = j.recipe.PreviousPulled
		return nil
	}
	if err := j.makeImage(image); err != nil {
		return err
	}
	j.outcome.Pulled = j.pulledSoFar()
	return nil
}

// hasPreviousImage looks in the store, so that building again mends a template whose image is lost.
func (j *build) hasPreviousImage() bool {
	_, err := j.cfg.Archive.Manifest(j.ctx, &nodepb.StoredRef{Tenant: j.recipe.Tenant, Id: j.recipe.PreviousImage})
	return err == nil
}

// inputs returns a digest of all that goes into the image, but for what is pulled.
func (j *build) inputs() []byte {
	recipe := proto.CloneOf(j.recipe)
	recipe.Username = ""
	recipe.Password = ""
	for id := range recipe.Dockerfile.GetSecrets() { // the digest is stored, and a short secret could be guessed from it
		recipe.Dockerfile.Secrets[id] = nil
	}
	recipe.PreviousInputs = nil
	recipe.PreviousPulled = nil
	recipe.PreviousImage = ""
	for _, step := range recipe.Steps {
		step.Force = false
	}
	key := keyOf(recipe)
	sum := sha256.New()
	fmt.Fprintln(sum, inputsVersion, key)
	if recipe.Image == "" && recipe.Archive == "" { // it may start from an image that is installed here
		for _, extra := range append([]string{""}, directorypb.ExtraImages...) {
			root, _ := j.cfg.Host.Kept().RootFor(&directorypb.MachineSpec{ExtraImage: extra}) // or it has none
			fmt.Fprintln(sum, root)
		}
	}
	return sum.Sum(nil)
}

// neverUnchanged is for a build that reads something which has to be read again to be compared.
func (j *build) neverUnchanged() { j.outcome.Inputs = nil }

func (j *build) notePulled(reference, digest string) {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	if j.pulled == nil {
		j.pulled = map[string]string{}
	}
	j.pulled[reference] = digest
}

func (j *build) pulledSoFar() map[string]string {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	return maps.Clone(j.pulled)
}

// isCurrent reports whether no tag has moved that the build has pulled.
func (j *build) isCurrent(ctx context.Context) bool { return j.areCurrent(ctx, j.pulledSoFar()) }

// areCurrent reports whether references still stand for those digests, and the build may read them.
func (j *build) areCurrent(ctx context.Context, digests map[string]string) bool {
	if len(digests) == 0 {
		return true
	}
	client, done, err := j.registryClient()
	if err != nil {
		return false
	}
	defer done()
	for reference, digest := range digests {
		if image, err := j.find(ctx, client, reference); err != nil || image.Digest.String() != digest {
			return false
		}
	}
	return true
}
