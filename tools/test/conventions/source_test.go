package conventions

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const (
	maxMethods = 40
	// maxEmbedding allows a struct to embed one that embeds nothing of its own package's.
	maxEmbedding = 1
)

// A sourceFile is a Go file of the repository that a person has written.
type sourceFile struct {
	*ast.File
	dir    string
	isTest bool
}

func parseRepository(t *testing.T) (*token.FileSet, []sourceFile) {
	repo, positions := os.DirFS("../../.."), token.NewFileSet()
	var files []sourceFile
	err := fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		isBuilt := slices.Contains([]string{"lib", "dist", "testdata", "node_modules"}, entry.Name())
		if entry.IsDir() && (isBuilt || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" {
			return nil
		}
		text, err := fs.ReadFile(repo, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(positions, name, text, parser.ParseComments|parser.SkipObjectResolution)
		if err == nil && !ast.IsGenerated(file) {
			files = append(files, sourceFile{file, path.Dir(name), strings.HasSuffix(name, "_test.go")})
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files: %v", len(files), err)
	}
	return positions, files
}

// typeName returns "" unless the expression names a type of the same package.
func typeName(expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.Ident:
		return expr.Name
	case *ast.StarExpr:
		return typeName(expr.X)
	case *ast.IndexExpr:
		return typeName(expr.X)
	case *ast.IndexListExpr:
		return typeName(expr.X)
	}
	return ""
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	_, files := parseRepository(t)
	methods := map[string]int{}
	for _, file := range files {
		for _, decl := range file.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Recv != nil && !file.isTest {
				methods[file.dir+"."+typeName(fn.Recv.List[0].Type)]++
			}
		}
	}
	for name, count := range methods {
		if count > maxMethods {
			t.Errorf("%s has %d methods; give one of its jobs, with the state for it, to another type", name, count)
		}
	}
}

// embeddings returns, for each struct, the types of its own package that it embeds.
func embeddings(files []sourceFile) map[string][]string {
	embedded := map[string][]string{}
	for _, file := range slices.DeleteFunc(files, func(file sourceFile) bool { return file.isTest }) {
		for node := range ast.Preorder(file.File) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok {
				continue
			}
			fields, ok := spec.Type.(*ast.StructType)
			if !ok {
				continue
			}
			name := file.dir + "." + spec.Name.Name
			for _, field := range fields.Fields.List {
				if inner := typeName(field.Type); len(field.Names) == 0 && inner != "" {
					embedded[name] = append(embedded[name], file.dir+"."+inner)
				}
			}
		}
	}
	return embedded
}

func TestEmbeddingIsShallow(t *testing.T) {
	_, files := parseRepository(t)
	embedded := embeddings(files)
	var check func(chain []string)
	check = func(chain []string) {
		if len(chain) > maxEmbedding+1 {
			t.Errorf("%s; give one of them a field name", strings.Join(chain, " embeds "))
			return
		}
		for _, inner := range embedded[chain[len(chain)-1]] {
			check(append(slices.Clone(chain), inner))
		}
	}
	for name := range embedded {
		check([]string{name})
	}
}

// feedsCondition reports whether a statement sets a variable that the condition reads.
func feedsCondition(init ast.Stmt, condition ast.Expr) bool {
	assignment, ok := init.(*ast.AssignStmt)
	if !ok {
		return false
	}
	for node := range ast.Preorder(condition) {
		read, ok := node.(*ast.Ident)
		isSet := func(target ast.Expr) bool { return typeName(target) == read.Name }
		if ok && slices.ContainsFunc(assignment.Lhs, isSet) {
			return true
		}
	}
	return false
}

func TestAnIfHeaderOnlyPreparesItsCondition(t *testing.T) {
	positions, files := parseRepository(t)
	for _, file := range files {
		for node := range ast.Preorder(file.File) {
			statement, ok := node.(*ast.IfStmt)
			if ok && statement.Init != nil && !feedsCondition(statement.Init, statement.Cond) {
				t.Errorf("%s: put the statement on a line of its own", positions.Position(statement.Pos()))
			}
		}
	}
}
