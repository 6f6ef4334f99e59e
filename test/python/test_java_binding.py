from conftest import call


def test_the_binding_on_this_jvm(root, jar, demo):
    options = ["-Xcheck:jni", "-cp", jar, f"-Djava.library.path={jar.parent}"]
    done = call("java", *options, root / "test" / "java" / "BindingTest.java", cwd=demo)
    assert done.stdout == "passed\n"
