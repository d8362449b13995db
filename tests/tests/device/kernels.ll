target triple = "amdgcn-amd-amdhsa"

; y[i] += a * x[i] for i < n, in blocks of 64.
define amdgpu_kernel void @axpy(ptr addrspace(1) %x, ptr addrspace(1) %y, float %a, i32 %n) #0 {
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %item = call i32 @llvm.amdgcn.workitem.id.x()
  %first = mul i32 %group, 64
  %i = add i32 %first, %item
  %inside = icmp slt i32 %i, %n
  br i1 %inside, label %body, label %done
body:
  %xi = getelementptr float, ptr addrspace(1) %x, i32 %i
  %yi = getelementptr float, ptr addrspace(1) %y, i32 %i
  %xv = load float, ptr addrspace(1) %xi
  %yv = load float, ptr addrspace(1) %yi
  %product = fmul float %a, %xv
  %sum = fadd float %product, %yv
  store float %sum, ptr addrspace(1) %yi
  br label %done
done:
  ret void
}

; Stores its four numbers, whose sizes leave gaps in the argument block.
define amdgpu_kernel void @echo(i32 %a, ptr addrspace(1) %out, i8 %b, i64 %c, i32 %d) #0 {
  %wide.a = sext i32 %a to i64
  %wide.b = sext i8 %b to i64
  %wide.d = sext i32 %d to i64
  %v0 = insertelement <4 x i64> poison, i64 %wide.a, i32 0
  %v1 = insertelement <4 x i64> %v0, i64 %wide.b, i32 1
  %v2 = insertelement <4 x i64> %v1, i64 %c, i32 2
  %v3 = insertelement <4 x i64> %v2, i64 %wide.d, i32 3
  store <4 x i64> %v3, ptr addrspace(1) %out, align 8
  ret void
}

define amdgpu_kernel void @idle() #0 {
  ret void
}

attributes #0 = { "amdgpu-flat-work-group-size"="1,256" }
