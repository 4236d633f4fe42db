import static net.bytebuddy.matcher.ElementMatchers.named;
import static net.bytebuddy.matcher.ElementMatchers.takesArguments;

import java.io.OutputStream;
import java.lang.invoke.MethodHandles;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import net.bytebuddy.ByteBuddy;
import net.bytebuddy.dynamic.ClassFileLocator;
import net.bytebuddy.dynamic.loading.ClassLoadingStrategy;
import net.bytebuddy.implementation.MethodCall;
import net.bytebuddy.pool.TypePool;
import org.apache.beam.runners.flink.FlinkJobServerDriver;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.NegotiationType;

/** Beam's Flink job server. Prints its address, then serves until its standard input closes. */
public class LoopbackJobServer {
  public static void main(String[] args) throws Exception {
    bindGrpcToLoopback();
    FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.create());
    System.out.println(FlinkJobServerDriver.fromParams(args).start());
    System.setOut(System.err);

    System.in.transferTo(OutputStream.nullOutputStream());
    ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly);
    Runtime.getRuntime().halt(0);
  }

  /**
   * Beam opens each gRPC port with NettyServerBuilder.forPort, on every interface and with no
   * authentication, and has no option for the address. So that method is replaced before it loads.
   */
  private static void bindGrpcToLoopback() throws Exception {
    Class<?> neighbour = NegotiationType.class;
    ClassLoader loader = neighbour.getClassLoader();
    String builder = neighbour.getPackageName() + ".NettyServerBuilder";
    MethodCall loopbackAddress =
        MethodCall.construct(InetSocketAddress.class.getConstructor(String.class, int.class))
            .with("127.0.0.1")
            .withArgument(0);
    new ByteBuddy()
        .redefine(
            TypePool.Default.of(loader).describe(builder).resolve(),
            ClassFileLocator.ForClassLoader.of(loader))
        .method(named("forPort").and(takesArguments(int.class)))
        .intercept(
            MethodCall.invoke(named("forAddress").and(takesArguments(SocketAddress.class)))
                .withMethodCall(loopbackAddress))
        .make()
        .load(
            loader,
            ClassLoadingStrategy.UsingLookup.of(
                MethodHandles.privateLookupIn(neighbour, MethodHandles.lookup())));
  }
}
